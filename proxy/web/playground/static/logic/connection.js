// Where turns go and with which credentials: the proxy's settings, and the user's choices in this tab.

import { Api } from "./api.js";
import { forgetAll, load, save } from "./saved.js";

// The last two undo what a route may have set for other clients.
const LONGTASK = { approvals: "hold", next_actions: true, failure_text: false, events: "full", tools_in_output: true };
const WAIT_FOR_WORKSPACE = 5_000;

export class Connection {
  constructor(config) {
    this.config = config;
    const blank = { endpoint: config.endpoints[0] ?? "", token: "", key: "", extra: {}, owners: null };
    this.chosen = { ...blank, ...load("connection") };
  }

  /** `owners` is what the proxy knows these credentials as, if it has said. */
  choose(choices, owners) {
    save("connection", Object.assign(this.chosen, choices, owners && { owners }));
  }

  /** At the start. Behind a sign-in, the user can change while the credentials in the tab do not. */
  async recognise() {
    const { owners } = await this.check(this.chosen);
    if (this.chosen.owners && this.isSomeoneElse(owners)) forgetAll();
    this.choose({}, owners);
  }

  isSomeoneElse(owners) {
    return Boolean(owners) && !owners.some((owner) => this.chosen.owners?.includes(owner));
  }

  /** Resolves to the credentials' `owners` or a `refusal`, and to a `doubt` if only the workspace objects to them. */
  async check(credentials) {
    const isNew = ["token", "key"].some((name) => credentials[name] !== this.chosen[name]);
    try {
      const { owners } = await this.#api(credentials).call("GET", "caller");
      const isDoubted = isNew && (await this.#workspaceRefuses(credentials));
      return { owners, doubt: isDoubted && "The workspace refused this token." };
    } catch (error) {
      // Taking one's credentials out of the tab always works, and leaves it to nobody.
      if (isNew && !credentials.token && !credentials.key) return { owners: [] };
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
      ...(token && { [this.config.token_header]: `Bearer ${token}` }),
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
