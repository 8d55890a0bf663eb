"""The `simulate` command: the simulated agents alone."""

from typing import Any

import click

from proxy.app import listening
from proxy.cli.common import run, stop_signals

# click fills each paragraph anew, unless it begins with \b.
_MANUAL = """\b
Agents:
  Supervisor  /serving-endpoints/responses, the gateway paths, /invocations
  background  /responses and /v1/responses
  Genie       /api/2.0/genie/agents/AGENT/responses

Leaving stops the Supervisor's work. A history that is unpaired, altered before a checkpoint or over 4 MiB gets 400. So
do the proxy's own items and body keys. With --token, a missing token gets 401 and a wrong one 403. The simulator also
serves endpoint metadata, the token's user, chat for databricks-* endpoints, and OAuth for simulator-client with the
secret simulator-secret.

\b
Scenarios:
  long, short   Three segments of two steps, or one.
  approval      Ends by asking for approval. Not on Genie.
  question      Ends by calling ask_user. Not on Genie.
  time_limit    Asks twice in plain text whether to go on. Not on Genie.
  suggestions   Ends with a <next_actions> block.
  echo          Repeats the user.
  stall         Is silent for 20 s times the pace.
  cut           Drops the connection.
  rate_limit    Answers a follow-up with 429 twice.
  timeout, error, output_limit
                Fail in the stream.

The first scenario that the user's text names runs, or else long. To name question, write "ask me". The words quick,
approve and suggest also name one. After a further user message a task no longer breaks, so Continue and Resend take it
up. A scenario's prompt starts a new task, and so does a question after the answer. Any other text is a steer, and the
agent repeats it after "You added:".

\b
Options, sent with every request in custom_inputs.simulator:
  scenario       Its name.
  task           The key of the task's record. Without it, conversations
                 with the same first message share one.
  segments, steps, deltas, result_bytes, approvals
                 Sizes.
  pace, lifecycle
                 Replace those flags.
  delay          A tool's time in seconds.
  reject_steers  Answers a steer with 400.
  hold, cut      Pause the work, or drop the connection, at a point or a
                 list of points: headers, text, tool, step, checkpoint or
                 end. tool:2 is in the second segment. A hold happens once
                 for each record.
  cut_every      Drops each background connection after that many events.
  on_resume      Spoils a background resume: not_found, unavailable,
                 ignore_cursor, repeat, skip, restart or lose_cursor. With
                 the last, the run can still be polled.

\b
Controls, under /simulator:
  GET /tasks, /tasks/KEY   The records. About 30,000 are kept.
  GET /tasks/KEY/wait      Waits until=holding, closed, finished or
                           cancelled. It gives 408 after timeout seconds,
                           which is 20 and at most 120.
  POST /tasks/KEY/release  Ends a hold.
  POST /tasks/KEY/cut      Drops a task's connections. /cut drops all.
  POST /genie/AGENT        Sets that agent's options. DELETE makes it forget
                           its conversations.
  POST /tokens             Adds a token for a user.
  DELETE /tokens/TOKEN     Expires it. /oauth-tokens expires all of those.

A record's tool_runs counts the runs of each step, so a 2 means repeated work. The controls are open to all and show
callers' tokens, so use no real ones.
"""


def _parse_tokens(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str] | None:
    tokens = {}
    for pair in pairs:
        token, _, user = pair.rpartition("=")  # a token may end in base64 padding
        if not token or not user:
            raise click.BadParameter("write it as TOKEN=USER")
        tokens[token] = user
    return tokens or None


@click.command(epilog=_MANUAL)
@click.option("--host", default="127.0.0.1", show_default=True, help="Address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8081, show_default=True, help="0 picks a free port.")
@click.option("--pace", default=1.0, show_default=True, help="Scales every delay: 0 is none, 1 is human pace.")
@click.option(
    "--history-key",
    type=click.Choice(["input", "messages"]),
    default="input",
    show_default=True,
    help="The key under which follow-ups to a checkpoint must carry the history. A first request uses input.",
)
@click.option(
    "--token",
    "tokens",
    metavar="TOKEN=USER",
    multiple=True,
    callback=_parse_tokens,
    help="Accept this bearer token as this user. Repeatable. Without it, any request is accepted.",
)
@click.option("--lifecycle", is_flag=True, help="Send complete Responses streams, not the Supervisor's bare ones.")
def simulate(host: str, port: int, **options: Any) -> None:
    """Run a simulated Supervisor, background server and Genie agent to test apps on."""
    # Imported here so that the other commands start quickly.
    from proxy.simulator import SCENARIOS, Simulator

    try:
        simulator = Simulator(**options)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    scenarios = "\n".join(f"  {scenario.name:<13} {scenario.prompt}" for scenario in SCENARIOS)

    async def serve() -> None:
        signals = stop_signals()
        async with listening(simulator.app, host, port) as url:
            click.echo(f"Simulated Supervisor listening on {url}\n\nScenarios:\n{scenarios}")
            await signals.get()

    run(serve())
