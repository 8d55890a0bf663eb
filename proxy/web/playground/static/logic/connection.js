// Where turns go and with which credentials: the proxy's settings, and the user's choices in this tab.

import { Api } from "./api.js";
import { load, save } from "./saved.js";

// The last two undo what a route may have set for other clients.
const LONGTASK = { approvals: "hold", next_actions: true, failure_text: false, events: "full", tools_in_output: true };

export class Connection {
  constructor(config) {
    this.config = config;
    this.chosen = { endpoint: config.endpoints[0] ?? "", token: "", key: "", extra: {}, ...load("connection") };
  }

  choose(choices) {
    save("connection", Object.assign(this.chosen, choices));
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
    const api = new Api(() => this.headers(credentials));
    const listed = await api.call("GET", "../api/2.0/serving-endpoints").catch(() => ({}));
    const agents = (listed.endpoints ?? []).filter(({ task }) => task?.startsWith("agent/"));
    return [...new Set([...endpoints, ...agents.map(({ name }) => name)])];
  }

  /** The body that starts a turn. */
  request(conversation, model, input) {
    const { extra } = this.chosen;
    const longtask = { ...extra.longtask, ...LONGTASK };
    return { ...extra, model, input, conversation, background: true, stream: false, store: true, longtask };
  }
}
