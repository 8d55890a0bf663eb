// The Connection dialog. It asks the proxy about credentials before it keeps them.

import { parsed } from "../logic/json.js";
import { askAbout, button, byId, el, icon, setText } from "./dom.js";
import { quoted, titleOf } from "./words.js";

const CREDENTIAL = /^[!-~]*$/;
const ANOTHER_OWNER =
  "To the proxy this is another owner. The conversations so far stay with the old one, and leave this tab. " +
  "Save again to switch.";

/** As people paste it: with spaces around it, or with the word Bearer. */
const bare = (input) => input.value.trim().replace(/^Bearer\s+/i, "");

export class ConnectionDialog {
  #dialog = byId("connection");
  #form = this.#dialog.firstElementChild;
  /** The conversation whose endpoint is being chosen. */
  #thread = null;
  /** The check that Save is waiting for. */
  #check = null;
  /** A token that the workspace would not take. A second Save keeps it, since it may be good for one agent alone. */
  #doubted = null;
  /** She has been told what another owner's credentials do to this tab. */
  #warned = false;

  /** `startOver` loads the page anew, at the given place or at none. */
  constructor(desk, startOver) {
    Object.assign(this, { desk, startOver });
    byId("connect").prepend(icon("sliders"));
    byId("connect").onclick = () => this.open();
    this.#offerRoutes(desk.connection.config.endpoints);
    this.#form.oninput = ({ target }) => target.name === "carry" || this.#validate();
    this.#form.elements.token.onchange = () => this.#listEndpoints();
    // It stays open until the proxy has answered.
    this.#form.addEventListener("submit", (event) => event.preventDefault());
  }

  draw(thread) {
    setText(byId("endpoint"), thread.endpoint || "Choose an endpoint");
    const busy = Boolean(this.#thread?.busy);
    this.#form.elements.endpoint.disabled = byId("routes-here").hidden = busy;
    setText(
      byId("endpoint-note"),
      busy ? "It cannot change until this turn ends." : "The agent's serving endpoint, or a Genie agent's id.",
    );
  }

  open() {
    const { connection, current } = this.desk;
    const { endpoint, token, key, extra } = this.#form.elements;
    const { chosen } = connection;
    this.#thread = current;
    endpoint.value = current.endpoint;
    token.value = chosen.token;
    key.value = chosen.key;
    extra.value = Object.keys(chosen.extra).length ? JSON.stringify(chosen.extra) : "";
    byId("key-field").hidden = !connection.config.key_header;
    this.#validate();
    this.#listEndpoints();
    this.draw(current);
    const subject = current.id ? `${quoted(titleOf(current.metadata))} and new conversations` : "new conversations";
    askAbout(this.#dialog, subject, () => this.#check ?? this.#save());
  }

  get #credentials() {
    const { token, key } = this.#form.elements;
    return { token: bare(token), key: bare(key) };
  }

  /** The field's own list hides every name that does not match what it already holds. */
  #offerRoutes(names) {
    const choice = (name) => button(name, () => (this.#form.elements.endpoint.value = name));
    if (names.length > 1) byId("routes-here").append(...names.map(choice));
  }

  async #listEndpoints() {
    const { connection } = this.desk;
    const offer = (names) => byId("endpoints").replaceChildren(...names.map((value) => el("option", { value })));
    offer(connection.config.endpoints);
    offer(await connection.endpoints(this.#credentials));
  }

  #validate() {
    const { token, key, extra } = this.#form.elements;
    for (const input of [token, key]) {
      input.setCustomValidity(CREDENTIAL.test(bare(input)) ? "" : "This has a space or a character that no token has.");
    }
    const isObject = !extra.value.trim() || parsed(extra.value)?.constructor === Object;
    extra.setCustomValidity(isObject ? "" : "Give one JSON object.");
    if (!isObject) extra.closest("details").open = true;
    this.#check = null;
    this.#warned = false;
    byId("carry-field").hidden = true;
    this.#say("");
  }

  #say(text, tone = "") {
    Object.assign(byId("verdict"), { textContent: text, className: tone, hidden: !text });
  }

  async #save() {
    const credentials = this.#credentials;
    const check = (this.#check = this.desk.connection.check(credentials));
    this.#say("Checking…");
    const { caller, refusal, doubt } = await check;
    // Cancel, or more typing, has overtaken this Save.
    if (check !== this.#check || !this.#dialog.open) return;
    this.#check = null;
    if (refusal) return this.#say(refusal, "refused");
    if (doubt && this.#doubted !== credentials.token) {
      this.#doubted = credentials.token;
      return this.#say(`${doubt} Save again to keep it anyway.`, "refused");
    }
    if (this.#mustWarn(caller)) return this.#warn();
    this.#keep(credentials, caller);
  }

  /** Somebody with no token who has only begun to type loses nothing. */
  #mustWarn(caller) {
    const { connection, roster, unsentTexts } = this.desk;
    const hasWork = roster.entries.length > 0 || (!connection.isAnonymous && unsentTexts.length > 0);
    return connection.isSomeoneElse(caller) && hasWork && !this.#warned;
  }

  #warn() {
    this.#warned = true;
    byId("carry-field").hidden = !this.desk.unsentTexts.length;
    this.#form.elements.carry.checked = true;
    this.#say(ANOTHER_OWNER, "refused");
  }

  #keep(credentials, caller) {
    const { desk } = this;
    const { connection, current } = desk;
    const { endpoint, extra, carry } = this.#form.elements;
    const choices = { ...credentials, extra: parsed(extra.value) ?? {} };
    if (!this.#thread.busy) choices.endpoint = this.#thread.chosenEndpoint = endpoint.value.trim();
    const texts = this.#warned && !carry.checked ? [] : desk.unsentTexts;
    if (connection.isSomeoneElse(caller)) return this.startOver(desk.handOver(choices, caller, texts));
    connection.choose(choices, caller);
    this.#dialog.close();
    current.problem = null;
    current.changed();
    desk.comeBack();
  }
}
