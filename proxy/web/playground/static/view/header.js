// The title bar, and its dialogs to rename and to delete.

import { askAbout, byId, icon, setText } from "./dom.js";
import { quoted, titleOf } from "./words.js";

export class Header {
  constructor(desk) {
    this.desk = desk;
    byId("rename").append(icon("pencil"));
    byId("delete").append(icon("bin"));
    byId("rename").onclick = () => this.#rename(this.thread);
    byId("delete").onclick = () => this.#delete(this.thread);
    for (const cancel of document.querySelectorAll("[data-close]")) {
      cancel.onclick = () => cancel.closest("dialog").close();
    }
  }

  draw(thread) {
    this.thread = thread;
    const isKnown = thread.loaded && (!thread.missing || thread.turns.length);
    const title = thread.id ? (isKnown ? titleOf(thread.metadata) : "Conversation") : "New conversation";
    const { shown } = this.desk.activity;
    setText(byId("title"), shown ? "Activity" : title);
    const isConversation = thread.id && thread.startsTurns && thread.loaded && !thread.missing;
    byId("rename").hidden = byId("delete").hidden = shown || !isConversation;
    byId("rename").disabled = thread.deleting;
    byId("delete").disabled = thread.busy || thread.deleting;
  }

  #rename(thread) {
    const { title } = byId("renaming").firstElementChild.elements;
    title.value = titleOf(thread.metadata);
    askAbout(byId("renaming"), quoted(title.value), () => this.desk.rename(thread, title.value.trim()));
  }

  #delete(thread) {
    askAbout(byId("deleting"), quoted(titleOf(thread.metadata)), () => this.desk.delete(thread));
  }
}
