"""Who is asking, and what is theirs."""

import asyncio
import hashlib
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote

from proxy.config.settings import Settings, Workspace
from proxy.turn.model.errors import RequestError
from proxy.turn.model.record import NOBODY
from proxy.upstream.headers import Credential
from proxy.upstream.users import Answer, Directory, User


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _owner(*parts: str) -> str:
    return " ".join(quote(part, safe=":/@", errors="backslashreplace") for part in parts)


@dataclass(frozen=True)
class Caller:
    settings: Settings
    directory: Directory
    headers: dict[str, str]
    credential: Credential
    # A name that a key or a trusted header vouches for. Without one, the token says who is asking.
    name: str | None = None
    token: str = field(default="", repr=False)
    # The secret of a browser that has neither.
    visitor: str = field(default="", repr=False)
    # A digest of the headers that name an end user.
    user_headers: str = ""
    # Ended turns made with `store: false` that this caller's socket may still build on.
    unstored: Container[str] = ()
    # Its socket has a seat, so the turns on that need none.
    is_seated: bool = False
    # Those that a reload removed. They are asked only about a turn or a conversation of their own.
    former_workspaces: Sequence[Workspace] = ()
    # Told of each owner that the caller turns out to be. No workspace is asked for its sake.
    on_known: Callable[[str, Credential], None] = lambda owner, credential: None

    @property
    def is_anonymous(self) -> bool:
        return self.name is None and not self.token

    async def owner(self, origin: str | None = None) -> str:
        """Whose a new turn on a route with this origin is, or, with none, a new conversation."""
        return (await self.owners(origin))[0]

    async def owners(self, origin: str | None = None) -> list[str]:
        """All that the caller is known as. A turn is the token's where the workspace has no user for it."""
        return [*await self._users(self._workspaces_for(origin)), self.plain_owner]

    async def reached_owners(self) -> list[str]:
        """Whose things the caller may use, given their ids."""
        return [*await self.owners(), *([NOBODY] if self.visitor else [])]

    async def listed_owners(self) -> list[str]:
        """Whose things a list of the caller's own shows."""
        return [owner for owner in await self.owners() if owner != NOBODY]

    def telling(self, on_known: Callable[[str, Credential], None]) -> "Caller":
        if self.plain_owner != NOBODY:
            on_known(self.plain_owner, self.credential)
        return replace(self, on_known=on_known)

    async def shown_name(self, origin: str | None = None) -> str:
        """The user's or the key's name. A bare token has none."""
        answers = await self._answers(self._workspaces_for(origin))
        return next((answer.user.name for answer in answers.values() if answer.user), self.name or "")

    async def visible_owners(self) -> list[str] | None:
        """Whose things a list shows; None is everybody's."""
        return None if await self.is_among(self._admins) else await self.listed_owners()

    async def owns(self, owner: str) -> bool:
        """Only the workspace that the owner belongs to is shown the token."""
        kind, _, rest = owner.partition(" ")
        if kind != "databricks":
            return owner == self.plain_owner or (owner == NOBODY and self.is_anonymous)
        origin = unquote(rest.partition(" ")[0])
        known = (*self.settings.asked_workspaces, *self.former_workspaces)
        return owner in await self._users(each for each in known if each.origin == origin)

    async def missing(self, not_found: RequestError) -> RequestError:
        """What to raise for a thing that is not there, or not the caller's: the two must look alike."""
        return await self._refusal() or not_found

    async def require_accepted(self) -> None:
        """For a list that is empty. To a token that has expired, that would say that its user's work is gone."""
        if refusal := await self._refusal():
            raise refusal

    async def require(self, owner: str, not_found: RequestError, *, write: bool) -> bool:
        """Raise unless the caller may go on, and say whether it is the owner."""
        if await self.owns(owner):
            return True
        if not await self.is_among(self._admins):
            raise await self.missing(not_found)
        if write:
            raise RequestError("read_only", "An admin may read other people's turns, and do nothing else with them.")
        return False

    async def require_may_stop(self, owner: str, not_found: RequestError) -> bool:
        """As `require`, but an operator may go on too."""
        if not await self.owns(owner) and await self.is_among(self.settings.auth.operators):
            return False
        return await self.require(owner, not_found, write=True)

    async def is_among(self, names: list[str]) -> bool:
        if not names or self.name is not None:
            return self.name in names
        users = (await self._users(self.settings.asked_workspaces)).values()
        listed = {name.casefold() for name in names}
        return any(user.name.casefold() in listed or user.id in listed for user in users)

    @property
    def _admins(self) -> list[str]:
        return [*self.settings.auth.admins, *self.settings.auth.operators]

    @property
    def plain_owner(self) -> str:
        if self.name is not None:
            return _owner(self.settings.auth.identity, self.name)
        if self.token:
            return _owner("token", digest(self.token))
        return _owner("visitor", digest(self.visitor)) if self.visitor else NOBODY

    def _workspaces_for(self, origin: str | None) -> Iterable[Workspace]:
        settings = self.settings
        if origin is None:
            return settings.asked_workspaces
        return filter(None, (settings.workspace_of(route) for route in settings.routes if route.origin == origin))

    async def _answers(self, workspaces: Iterable[Workspace]) -> dict[Workspace, Answer]:
        asked = list(dict.fromkeys(workspaces)) if self.token else []
        if len(asked) <= 1:
            return {each: await self.directory.answer(each, self.token) for each in asked}
        answers = await asyncio.gather(*(self.directory.answer(each, self.token) for each in asked))
        return dict(zip(asked, answers, strict=True))

    async def _users(self, workspaces: Iterable[Workspace]) -> dict[str, User]:
        """By owner. Raises sooner than take the caller for a stranger while a workspace cannot say."""
        answers = (await self._answers(workspaces)).items()
        users = {_owner("databricks", each.origin, said.user.id): said.user for each, said in answers if said.user}
        if not users and (unsure := next((said for _, said in answers if said.problem), None)):
            message = f"The workspace cannot say just now whose this token is: {unsure.problem}. Try again."
            raise RequestError("identity_unavailable", message, retry_after=unsure.retry_after)
        for owner in users:
            self.on_known(owner, self.credential)
        return users

    async def _refusal(self) -> RequestError | None:
        answers = (await self._answers(self.settings.asked_workspaces)).values()
        if any(each.user or each.problem for each in answers) or not any(each.is_refused for each in answers):
            return None
        return RequestError(
            "invalid_token", "The workspace refuses this token, which may have expired. Send a new one."
        )
