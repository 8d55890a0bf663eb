"""The order of `doctor`'s checks. Each runs only if those before it found no fault."""

import os
from dataclasses import dataclass

import click

from proxy.agents import KINDS
from proxy.cli.common import describe_route
from proxy.cli.diagnosis import likeness, probes, verdicts
from proxy.cli.diagnosis.asking import Asker
from proxy.cli.diagnosis.report import Finding, Report
from proxy.cli.diagnosis.trial import run_turn
from proxy.config.route import Route
from proxy.config.settings import Settings
from proxy.turn.model.errors import RequestError
from proxy.turn.views.response import endpoint_in
from proxy.upstream.client import Client, ConnectionLostError, NotSentError
from proxy.upstream.credentials import CredentialError, own_credential, secret_from

_USUAL_VARIABLE = "DATABRICKS_TOKEN"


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
                asker = Asker(client, route, "warn" if self.prompt else "FAIL")
                await self._probe(report, asker)
                conclusion = "" if report.failed else await self._try_turn(report, asker)
        if report.failed:
            conclusion = "This does not work yet. Mend what is marked FAIL, and run doctor again."
        click.secho(f"\n{conclusion}", bold=True)
        return not report.failed

    def _check_options(self, route: Route) -> None:
        if self.token_env and route.credentials != "forward":
            raise click.UsageError(f"--token-env does not apply: route {route.name!r} has a credential of its own.")
        if self.prompt and route.mode == "relay":
            raise click.UsageError(f'--prompt does not apply: route {route.name!r} has mode = "relay".')
        has_several = route.is_workspace and KINDS[route.agent].signs.catalog
        if self.prompt and has_several and not (route.endpoint or self.endpoint):
            raise click.UsageError("--prompt needs --endpoint NAME, to say which agent of the workspace is asked.")

    async def _probe(self, report: Report, asker: Asker) -> None:
        route = asker.route
        in_url = endpoint_in(route.upstream.removeprefix(route.origin).partition("?")[0])
        name = in_url or route.endpoint or self.endpoint
        try:
            about_workspace = await asker.get("/.well-known/databricks-config")
            report.add(probes.address(asker, about_workspace))
            asker.credential, source = await self._credential(route)
            report.redactor.learn(asker.credential, "")
            report.add(*await probes.credential(asker, self.settings, source))
            if not report.failed:
                is_workspace = route.is_workspace and about_workspace.ok
                report.add(await (likeness.of_workspace(asker, name) if is_workspace else likeness.of_server(asker)))
            if not report.failed:
                report.add(await probes.endpoint(asker, name))
        except (NotSentError, ConnectionLostError) as error:
            fix = "check the address, and whether this machine needs a VPN or HTTPS_PROXY to reach it"
            report.add(Finding("FAIL", "Address", str(error), fix))
        except CredentialError as error:
            fix = "set DATABRICKS_CLIENT_ID and DATABRICKS_CLIENT_SECRET, or give the route a profile"
            report.add(Finding("FAIL", "Credential", str(error), fix))

    async def _credential(self, route: Route) -> tuple[dict[str, str], str]:
        if own := own_credential(route, os.environ):
            return await own.headers(None), "the route's credential"
        # A Databricks token goes to no other host unless it is asked for by name.
        variable = self.token_env or (route.on_databricks and os.environ.get(_USUAL_VARIABLE) and _USUAL_VARIABLE)
        if not variable:
            return {}, ""
        return {"authorization": f"Bearer {secret_from(os.environ, variable, 'doctor')}"}, f"the token in {variable}"

    async def _try_turn(self, report: Report, asker: Asker) -> str:
        route = asker.route
        if not self.prompt:
            also = ", reattach" if asker.signs.log else ", long_task" if route.agent == "supervisor" else ""
            report.add(Finding("--", f"Streaming{also}", "not tried: only a turn can show that"))
            return 'No fault so far, and the agent was not run. Add --prompt "..." to run it, with its real tools.'
        ctrl_c = "stops it" if asker.signs.can_stop else "ends doctor, but this kind of agent runs on"
        click.echo(f"  ... the agent is running; Ctrl-C {ctrl_c}", err=True)
        try:
            trial = await run_turn(route, asker.credential, self.endpoint, self.prompt, self.steer)
        except RequestError as error:
            report.add(Finding("FAIL", "Turn", f"the proxy refuses it: {error.message}"))
            return ""
        report.add(*verdicts.of_turn(trial))
        if trial.segments and route.agent == "supervisor":
            click.echo("\nWhat the vendor does not document, and the proxy assumes:")
            report.add(*verdicts.of_open_points(trial.segments))
        if trial.failure:
            return "No fault was found before the turn ended early."
        if route.agent != "supervisor":
            return "This agent works with the proxy" + (", through a cut connection too." if trial.reattached else ".")
        if not any(each.follows_checkpoint for each in trial.segments):
            return "This endpoint works with the proxy. Continuing a long task has not been tried."
        return "This endpoint works with the proxy, long tasks included."
