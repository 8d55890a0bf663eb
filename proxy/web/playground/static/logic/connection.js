// Where turns go and with which credentials: the proxy's settings, and the user's choices in this tab.

import { Api } from "./api.js";
import { forgetAll, load, save, visitorSecret } from "./saved.js";

// A route may leave these out for other clients.
const TOOLS = { tool_items: "calls", tools_in_output: true, tools_in_stream: true };
const EVERYTHING = { events: "full", notices: true, answer_only: false, ...TOOLS };
const LONGTASK = { approvals: "hold", next_actions: true, failure_text: false, ...EVERYTHING };
const WAIT_FOR_WORKSPACE = 5_000;
const NOBODY = { owners: [], name: "", role: "user" };

export class Connection {
  constructor(config) {
    this.config = config;
    const blank = { endpoint: config.endpoints[0] ?? "", token: "", key: "", extra: {}, caller: null };
    this.chosen = { ...blank, ...load("connection") };
  }

  get caller() {
    return this.chosen.caller ?? NOBODY;
  }

  /** `caller` is who the proxy takes these credentials for, if it has said. */
  choose(choices, caller) {
    // A token that has expired may be known as itself alone, and its user's next one must still be recognised.
    const known = this.isSomeoneElse(caller) ? [] : this.caller.owners;
    if (caller) this.chosen.caller = { ...caller, owners: [...new Set([...known, ...caller.owners])] };
    save("connection", Object.assign(this.chosen, choices));
  }

  /** Behind a sign-in, the user can change while the credentials in the tab do not. Resolves to whether she has. */
  async recognise() {
    const { caller } = await this.check(this.chosen);
    const hasChanged = this.chosen.caller !== null && this.isSomeoneElse(caller);
    if (hasChanged) forgetAll();
    this.choose({}, caller);
    return hasChanged;
  }

  isSomeoneElse(caller) {
    return Boolean(caller) && !caller.owners.some((owner) => this.caller.owners.includes(owner));
  }

  /** Whether a turn's `owner` is somebody else. Only admins are ever shown such a turn, and they have names. */
  isAnother = (owner) => this.caller.role !== "user" && owner !== this.caller.name;

  /** Resolves to the credentials' `caller` or a `refusal`, and to a `doubt` if only the workspace objects to them. */
  async check(credentials) {
    const isNew = ["token", "key"].some((name) => credentials[name] !== this.chosen[name]);
    try {
      const caller = await this.#api(credentials).call("GET", "caller");
      const isDoubted = isNew && (await this.#workspaceRefuses(credentials));
      return { caller, doubt: isDoubted && "The workspace refused this token." };
    } catch (error) {
      // Taking one's credentials out of the tab always works, and leaves it to nobody.
      if (isNew && !credentials.token && !credentials.key) return { caller: NOBODY };
      if (error.isRefusal) return { refusal: this.explain(error, credentials) };
      return { refusal: isNew && `Nothing was saved, because it could not be checked. ${error.message}` };
    }
  }

  /** An error in words, which after a 401 name what to mend in the dialog. */
  explain(error, credentials = this.chosen) {
    if (error.status !== 401 || !error.reachedProxy) return error.message;
    const name = this.config.key_header ? "key" : "token";
    return `${credentials[name] ? `This ${name} was refused.` : `This tab has no ${name}.`} ${error.message}`;
  }

  get isAnonymous() {
    return !this.chosen.token && !this.chosen.key;
  }

  get lacksCredentials() {
    return Boolean((this.config.needs_token && !this.chosen.token) || (this.config.key_header && !this.chosen.key));
  }

  headers({ token, key } = this.chosen) {
    return {
      ...(token ? { [this.config.token_header]: `Bearer ${token}` } : { "X-Longtask-Visitor": visitorSecret() }),
      ...(key && this.config.key_header && { [this.config.key_header]: key }),
    };
  }

  /** The names to offer: those in the settings, and the workspace's agents if it lists them for these credentials. */
  async endpoints(credentials) {
    const { endpoints, more_endpoints: hasMore } = this.config;
    if (!hasMore) return endpoints;
    const listed = await this.#listEndpoints(credentials).catch(() => ({}));
    const agents = (listed.endpoints ?? []).filter(({ task }) => task?.startsWith("agent/"));
    return [...new Set([...endpoints, ...agents.map(({ name }) => name)])];
  }

  /** The body that starts a turn. */
  request(conversation, model, input) {
    const { extra } = this.chosen;
    const longtask = { ...extra.longtask, ...LONGTASK };
    return { ...extra, model, input, conversation, background: true, stream: false, store: true, longtask };
  }

  #api = (credentials) => new Api(() => this.headers(credentials));

  #listEndpoints = (credentials, options) =>
    this.#api(credentials).call("GET", "../api/2.0/serving-endpoints", options);

  /** A proxy that tells callers apart by their tokens alone accepts any, so the workspace is asked as well. */
  async #workspaceRefuses(credentials) {
    if (!credentials.token || !this.config.workspace_checks_token) return false;
    return this.#listEndpoints(credentials, { patience: WAIT_FOR_WORKSPACE }).then(
      () => false,
      (error) => error.isRefusal,
    );
  }
}
