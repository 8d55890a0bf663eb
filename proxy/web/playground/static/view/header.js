// The title bar, and its dialogs to rename and to delete.

import { byId, icon, setText } from "./dom.js";
import { titleOf } from "./words.js";

export class Header {
  constructor(desk) {
    this.desk = desk;
    const renaming = byId("renaming").firstElementChild;
    byId("rename").append(icon("pencil"));
    byId("delete").append(icon("bin"));
    byId("delete").onclick = () => byId("deleting").showModal();
    byId("rename").onclick = () => {
      renaming.elements.title.value = titleOf(desk.current.metadata);
      byId("renaming").showModal();
    };
    renaming.onsubmit = () => desk.rename(desk.current, renaming.elements.title.value.trim());
    byId("deleting").firstElementChild.onsubmit = () => desk.delete(desk.current);
    for (const cancel of document.querySelectorAll("[data-close]")) {
      cancel.onclick = () => cancel.closest("dialog").close();
    }
  }

  draw(thread) {
    const isKnown = thread.loaded && (!thread.missing || thread.turns.length);
    const title = thread.id ? (isKnown ? titleOf(thread.metadata) : "Conversation") : "New conversation";
    const { shown } = this.desk.activity;
    setText(byId("title"), shown ? "Activity" : title);
    byId("rename").hidden = byId("delete").hidden = shown || !thread.id || !thread.loaded || thread.missing;
    byId("delete").disabled = thread.busy;
  }
}
