"""The order of `doctor`'s checks. Each runs only if those before it found no fault."""

import os
from dataclasses import dataclass

import click

from proxy.cli.common import describe_route
from proxy.cli.diagnosis import verdicts
from proxy.cli.diagnosis.probes import Probes
from proxy.cli.diagnosis.report import Finding, Report
from proxy.cli.diagnosis.trial import run_turn
from proxy.config.settings import Route, Settings
from proxy.turn.model.errors import RequestError
from proxy.turn.views.response import endpoint_in
from proxy.upstream.client import Client, ConnectionLostError, NotSentError
from proxy.upstream.credentials import CredentialError, own_credential, secret_from

_USUAL_VARIABLE = "DATABRICKS_TOKEN"
_NEED_A_TURN = {
    "supervisor": "Streaming, long_task",
    "background": "Streaming, reattach",
    "durable": "Streaming, reattach",
    "genie": "Streaming",
}


@dataclass(frozen=True)
class Examination:
    settings: Settings
    endpoint: str | None
    token_env: str | None
    prompt: str | None
    steer: str | None

    async def passes(self) -> bool:
        report = Report()
        route = self.settings.route_for(self.endpoint) if self.endpoint else self.settings.routes[0]
        if route is None:
            text = f"no route matches {self.endpoint}, so its calls are relayed and never continued"
            report.add(Finding("FAIL", "Route", text, f'give a route match = "{self.endpoint}"'))
        else:
            self._check_options(route)
            report.add(Finding("ok", "Route", describe_route(route)))
            async with Client() as client:
                credential = await self._probe(report, Probes(client, self.settings, route, bool(self.prompt)), route)
                conclusion = "" if report.failed else await self._try_turn(report, route, credential)
        if report.failed:
            conclusion = "This does not work yet. Mend what is marked FAIL, and run doctor again."
        click.secho(f"\n{conclusion}", bold=True)
        return not report.failed

    def _check_options(self, route: Route) -> None:
        if self.token_env and route.credentials != "forward":
            raise click.UsageError(f"--token-env does not apply: route {route.name!r} has a credential of its own.")
        if self.prompt and route.mode == "relay":
            raise click.UsageError(f'--prompt does not apply: route {route.name!r} has mode = "relay".')
        if self.prompt and route.is_workspace and route.agent != "durable" and not (route.endpoint or self.endpoint):
            raise click.UsageError("--prompt needs --endpoint NAME, to say which agent of the workspace is asked.")

    async def _probe(self, report: Report, probes: Probes, route: Route) -> dict[str, str]:
        """Gives the credential's headers."""
        credential: dict[str, str] = {}
        in_url = endpoint_in(route.upstream.removeprefix(route.origin).partition("?")[0])
        name = in_url or route.endpoint or self.endpoint
        try:
            report.add(await probes.address())
            if not report.failed:
                credential, source = await self._credential(route)
                report.redactor.learn(credential, "")
                report.add(*await probes.credential(credential, source))
            if not report.failed:
                report.add(await probes.kind(credential, name))
            if not report.failed:
                report.add(await probes.endpoint(credential, name))
        except (NotSentError, ConnectionLostError) as error:
            fix = "check the address, and whether this machine needs a VPN or HTTPS_PROXY to reach it"
            report.add(Finding("FAIL", "Address", str(error), fix))
        except CredentialError as error:
            fix = "set DATABRICKS_CLIENT_ID and DATABRICKS_CLIENT_SECRET, or give the route a profile"
            report.add(Finding("FAIL", "Credential", str(error), fix))
        return credential

    async def _credential(self, route: Route) -> tuple[dict[str, str], str]:
        if own := own_credential(route, os.environ):
            return await own.headers(None), "the route's credential"
        # A Databricks token goes to no other host unless it is asked for by name.
        variable = self.token_env or (route.on_databricks and os.environ.get(_USUAL_VARIABLE) and _USUAL_VARIABLE)
        if not variable:
            return {}, ""
        return {"authorization": f"Bearer {secret_from(os.environ, variable, 'doctor')}"}, f"the token in {variable}"

    async def _try_turn(self, report: Report, route: Route, credential: dict[str, str]) -> str:
        if not self.prompt:
            report.add(Finding("--", _NEED_A_TURN[route.agent], "not tried: only a turn can show that"))
            return 'No fault so far, and the agent was not run. Add --prompt "..." to run it, with its real tools.'
        ctrl_c = "ends doctor, but this kind of agent runs on" if route.agent == "durable" else "stops it"
        click.echo(f"  ... the agent is running; Ctrl-C {ctrl_c}", err=True)
        try:
            trial = await run_turn(route, credential, self.endpoint, self.prompt, self.steer)
        except RequestError as error:
            report.add(Finding("FAIL", "Turn", f"the proxy refuses it: {error.message}"))
            return ""
        report.add(*verdicts.of_turn(trial))
        if trial.segments and route.agent == "supervisor":
            click.echo("\nWhat the vendor does not document, and the proxy assumes:")
            report.add(*verdicts.of_open_points(trial))
        if trial.failure:
            return "No fault was found before the turn ended early."
        if route.agent != "supervisor":
            return "This agent works with the proxy" + (", through a cut connection too." if trial.reattached else ".")
        if not any(each.follows_checkpoint for each in trial.segments):
            return "This endpoint works with the proxy. Continuing a long task has not been tried."
        return "This endpoint works with the proxy, long tasks included."
