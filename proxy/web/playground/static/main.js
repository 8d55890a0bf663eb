// Joins the logic to the drawing. `logic/` never touches the document, and `view/` keeps no state of a turn.

import { ACTIVITY } from "./logic/activity.js";
import { Api } from "./logic/api.js";
import { Connection } from "./logic/connection.js";
import { Desk } from "./logic/desk.js";
import { seal } from "./logic/saved.js";
import { ActivityView } from "./view/activity.js";
import { Composer } from "./view/composer.js";
import { ConnectionDialog } from "./view/connection.js";
import { byId } from "./view/dom.js";
import { Feed } from "./view/feed.js";
import { Header } from "./view/header.js";
import { Settling } from "./view/settling.js";
import { Sidebar } from "./view/sidebar.js";
import { drawTabTitle } from "./view/tab.js";
import { UsageView } from "./view/usage.js";

/** A conversation's or a turn's id, `ACTIVITY`, or null for a new conversation. */
const placeInAddress = () => /^#([\w-]+)$/.exec(location.hash)?.[1] ?? null;

/** For another user. Only a new page is sure to hold nothing of the one before. */
function startOver(place) {
  seal();
  history.replaceState(null, "", `#${place ?? ""}`);
  location.reload();
}

async function start(config) {
  const connection = new Connection(config);
  await connection.recognise();
  let drawDue = false;
  let addressed = placeInAddress();
  const desk = new Desk(connection, redraw);
  const dialog = new ConnectionDialog(desk, startOver);
  const settling = new Settling();
  const feed = new Feed(desk, dialog, () => settling.look());
  const composer = new Composer(desk, feed, dialog);
  const frame = [new Sidebar(desk), new Header(desk), dialog];
  const views = [new ActivityView(desk, dialog), new UsageView(desk), ...frame, feed, composer];

  // However many events arrive, the page is drawn once a frame.
  function redraw() {
    const place = desk.activity.shown ? ACTIVITY : desk.current.id;
    if (place !== addressed) {
      addressed = place;
      if (addressed !== placeInAddress()) history.replaceState(null, "", `#${addressed ?? ""}`);
    }
    composer.showDraft(desk.current);
    // A tab in the background gets no frames.
    if (document.hidden) drawTabTitle(desk);
    if (drawDue) return;
    drawDue = true;
    requestAnimationFrame(() => {
      drawDue = false;
      views.forEach((view) => view.draw(desk.current));
      drawTabTitle(desk);
      feed.keepAtEnd();
      settling.look();
    });
  }

  addEventListener("hashchange", () => desk.goTo(placeInAddress()));
  // Somebody else may have signed in, in another tab.
  addEventListener("focus", async () => (await connection.recognise()) && startOver(null));
  // A page that the browser kept for Back may be an earlier user's.
  addEventListener("pageshow", (event) => event.persisted && location.reload());
  addEventListener("online", () => desk.comeBack());
  addEventListener("offline", () => desk.refresh());
  document.addEventListener("visibilitychange", () => desk.setVisible(!document.hidden));
  // A dialog or the drawer may have opened or closed.
  ["click", "close"].forEach((type) => addEventListener(type, redraw, { capture: true }));
  // For the clocks on the page.
  setInterval(redraw, 1000);
  desk.start(placeInAddress(), !document.hidden);
  if (connection.lacksCredentials) dialog.open();
}

new Api(() => ({})).call("GET", "config").then(start, (error) => {
  byId("welcome").textContent = `${error.message} Reload the page to try again.`;
});
