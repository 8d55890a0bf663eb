// The title bar and its dialogs: rename, delete, and the connection.

import { byId, el, icon, setText } from "./dom.js";
import { parsed } from "./rows.js";
import { titleOf } from "./sidebar.js";

const CREDENTIAL = /^[!-~]*$/;

/** As people paste it: with spaces around it, or with the word Bearer. */
const bare = (input) => input.value.trim().replace(/^Bearer\s+/i, "");

export class Header {
  #form = byId("connection").firstElementChild;

  constructor(desk) {
    this.desk = desk;
    const renaming = byId("renaming").firstElementChild;
    byId("rename").append(icon("pencil"));
    byId("delete").append(icon("bin"));
    byId("connect").onclick = () => this.askForConnection();
    byId("delete").onclick = () => byId("deleting").showModal();
    byId("rename").onclick = () => {
      renaming.elements.title.value = titleOf(desk.current.metadata);
      byId("renaming").showModal();
    };
    renaming.onsubmit = () => desk.rename(desk.current, renaming.elements.title.value.trim());
    byId("deleting").firstElementChild.onsubmit = () => desk.delete(desk.current);
    this.#form.oninput = () => this.#validate();
    this.#form.onsubmit = () => this.#save();
    this.#form.elements.token.onchange = () => this.#listEndpoints();
    for (const cancel of document.querySelectorAll("[data-close]")) {
      cancel.onclick = () => cancel.closest("dialog").close();
    }
  }

  draw(thread) {
    const title = thread.id ? (thread.loaded ? titleOf(thread.metadata) : "") : "New conversation";
    setText(byId("title"), title);
    const tabTitle = `${thread.liveTurn?.waiting ? "● " : ""}${thread.id && title ? `${title} · ` : ""}longtask-proxy`;
    if (document.title !== tabTitle) document.title = tabTitle;
    byId("rename").hidden = byId("delete").hidden = !thread.id || !thread.loaded || thread.missing;
    byId("delete").disabled = thread.busy;
    setText(byId("connect"), thread.endpoint || "Choose an endpoint");
    this.#form.elements.endpoint.disabled = thread.busy;
    setText(
      byId("endpoint-note"),
      thread.busy ? "It cannot change until this turn ends." : "The agent's serving endpoint.",
    );
  }

  askForConnection() {
    const { connection, current } = this.desk;
    const { endpoint, token, key, extra } = this.#form.elements;
    const { chosen } = connection;
    endpoint.value = current.endpoint;
    token.value = chosen.token;
    key.value = chosen.key;
    extra.value = Object.keys(chosen.extra).length ? JSON.stringify(chosen.extra) : "";
    byId("key-field").hidden = !connection.config.key_header;
    this.#validate();
    this.#listEndpoints();
    byId("connection").showModal();
  }

  async #listEndpoints() {
    const { connection } = this.desk;
    const offer = (names) => byId("endpoints").replaceChildren(...names.map((value) => el("option", { value })));
    const { token, key } = this.#form.elements;
    offer(connection.config.endpoints);
    offer(await connection.endpoints({ token: bare(token), key: bare(key) }));
  }

  #validate() {
    const { token, key, extra } = this.#form.elements;
    for (const input of [token, key]) {
      input.setCustomValidity(CREDENTIAL.test(bare(input)) ? "" : "This has a space or a character that no token has.");
    }
    const isObject = !extra.value.trim() || parsed(extra.value)?.constructor === Object;
    extra.setCustomValidity(isObject ? "" : "Give one JSON object.");
    if (!isObject) extra.closest("details").open = true;
  }

  #save() {
    const { connection, current } = this.desk;
    const { endpoint, token, key, extra } = this.#form.elements;
    connection.choose({ token: bare(token), key: bare(key), extra: parsed(extra.value) ?? {} });
    if (!current.busy) connection.choose({ endpoint: (current.chosenEndpoint = endpoint.value.trim()) });
    current.problem = null;
    current.changed();
    this.desk.comeBack();
  }
}
