// Joins the logic to the drawing. `logic/` never touches the document, and `view/` keeps no state of a turn.

import { Api } from "./logic/api.js";
import { Connection } from "./logic/connection.js";
import { Desk } from "./logic/desk.js";
import { Composer } from "./view/composer.js";
import { byId } from "./view/dom.js";
import { Feed } from "./view/feed.js";
import { Header } from "./view/header.js";
import { Sidebar } from "./view/sidebar.js";

const idInAddress = () => /^#([\w-]+)$/.exec(location.hash)?.[1] ?? null;

function start(config) {
  let drawDue = false;
  let addressed = idInAddress();
  const desk = new Desk(new Connection(config), redraw);
  const header = new Header(desk);
  const feed = new Feed(desk, header);
  const composer = new Composer(desk, feed, header);
  const views = [new Sidebar(desk), header, feed, composer];

  // However many events arrive, the page is drawn once a frame.
  function redraw() {
    if (desk.current.id !== addressed) {
      addressed = desk.current.id;
      if (addressed !== idInAddress()) history.replaceState(null, "", `#${addressed ?? ""}`);
    }
    composer.showDraft(desk.current);
    if (drawDue) return;
    drawDue = true;
    requestAnimationFrame(() => {
      drawDue = false;
      views.forEach((view) => view.draw(desk.current));
    });
  }

  addEventListener("hashchange", () => desk.open(idInAddress()));
  addEventListener("online", () => desk.comeBack());
  document.addEventListener("visibilitychange", () => desk.setVisible(!document.hidden));
  // For the clocks on the page.
  setInterval(redraw, 1000);
  desk.start(idInAddress(), !document.hidden);
  if (desk.connection.lacksCredentials) header.askForConnection();
}

new Api(() => ({})).call("GET", "config").then(start, (error) => {
  byId("welcome").textContent = `${error.message} Reload the page to try again.`;
});
