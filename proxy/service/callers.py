"""Who is asking, and what is theirs."""

import hashlib
from collections.abc import Container
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from proxy.config.settings import Settings
from proxy.turn.errors import RequestError
from proxy.upstream.headers import Credential
from proxy.upstream.users import Directory, User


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
    # Ended turns made with `store: false` that this caller's socket may still build on.
    unstored: Container[str] = ()

    async def owner(self, workspace: str | None = None) -> str:
        """Whose a new turn on this workspace is, or, with none, a new conversation."""
        return (await self.owners(workspace))[0]

    async def owners(self, workspace: str | None = None) -> list[str]:
        """All that the caller is known as. A turn made while the workspace would not say is the token's."""
        users = await self._users([each for each in self.settings.workspaces if workspace in (None, each)])
        return [*(_owner("databricks", origin, user.id) for origin, user in users.items()), self._plain_owner]

    async def shown_name(self, workspace: str | None = None) -> str:
        """The user's or the key's name. A bare token has none."""
        users = await self._users([each for each in self.settings.workspaces if workspace in (None, each)])
        return next((user.name for user in users.values()), self.name or "")

    async def visible_owners(self) -> list[str] | None:
        """Whose things a list shows; None is everybody's."""
        return None if await self.is_among(self._admins) else await self.owners()

    async def owns(self, owner: str) -> bool:
        """Only the workspace that the owner belongs to is shown the token."""
        kind, _, rest = owner.partition(" ")
        return owner in await self.owners(unquote(rest.partition(" ")[0]) if kind == "databricks" else "")

    async def require(self, owner: str, not_found: RequestError, *, write: bool) -> bool:
        """Raise unless the caller may go on, and say whether it is the owner."""
        if await self.owns(owner):
            return True
        if not await self.is_among(self._admins):
            raise not_found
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
        users = (await self._users(self.settings.workspaces)).values()
        listed = {name.casefold() for name in names}
        return any(user.name.casefold() in listed or user.id in listed for user in users)

    @property
    def _admins(self) -> list[str]:
        return [*self.settings.auth.admins, *self.settings.auth.operators]

    @property
    def _plain_owner(self) -> str:
        if self.name is not None:
            return _owner(self.settings.auth.identity, self.name)
        return _owner("token", digest(self.token)) if self.token else "local"

    async def _users(self, workspaces: list[str]) -> dict[str, User]:
        asked = {each: await self.directory.user_of(each, self.token) for each in workspaces if self.token}
        return {origin: user for origin, user in asked.items() if user}
