// The live page: joins the feed to the parts of the screen.

import { hasDepth, kindOf } from "./anatomies.js";
import { CaseBar } from "./casebar.js";
import { Correcting } from "./correcting.js";
import { find, press } from "./dom.js";
import { showKinematics } from "./kinematics.js";
import { Link } from "./link.js";
import { Monitor } from "./monitor.js";
import { Planning } from "./planning.js";
import { StoredViews } from "./roadmap.js";
import { Stage } from "./stage.js";
import { Toolbar } from "./toolbar.js";
import { Wires } from "./wires.js";

const toolbar = new Toolbar();
const stage = new Stage(toolbar);
const monitor = new Monitor(stage, toolbar);
const wires = new Wires();
const storedViews = new StoredViews(stage);
/** @type {CaseBar["order"]} */
const order = (command, values) => caseBar.order(command, values);
const correcting = new Correcting(stage, monitor, toolbar, order);
const planning = new Planning(stage, order);
const [planningButton] = toolbar.group({
  icon: "cube",
  label: "Plan",
  key: "v",
  toggle: (on) => ((planningChosen = true), showPlanning(on)),
});
const caseBar = new CaseBar(toolbar);

let planningChosen = false;
let caseId = "";

/** @param {boolean} on */
function showPlanning(on) {
  find(".planning").hidden = !on;
  press(planningButton, on);
}

monitor.onShow = (instant) => {
  planning.show(instant);
  correcting.show(instant);
  wires.show(instant);
  storedViews.show(instant?.overlay.stored_views);
  showKinematics(instant?.overlay);
  // Until someone chooses, the panel is open when it takes no room from the X-ray.
  const in3d = hasDepth(instant?.anatomy?.reconstruction ?? instant?.anatomy);
  const spare = in3d && innerWidth > 1.65 * innerHeight && instant?.pictures.length === 1;
  if (instant && !planningChosen && spare === find(".planning").hidden) showPlanning(spare);
};
stage.onTap = (view, point_px, place) => {
  if (caseBar.takeTap(view, point_px)) return;
  if (stage.correcting) correcting.choose(place);
  else if (!find(".planning").hidden) planning.pickOnPicture(place);
};

/** @param {Anatomy | null} anatomy */
function setAnatomy(anatomy) {
  stage.suit(anatomy);
  const { editable } = kindOf(anatomy);
  planningButton.disabled = correcting.button.disabled = !editable;
  planning.setAnatomy(editable ? anatomy : null);
}

// Nobody touches a display while they are scrubbed in, and it must not go to sleep.
const stayAwake = () => navigator.wakeLock?.request().catch(() => {});
document.addEventListener("visibilitychange", stayAwake);
stayAwake();

/** @param {Case} current */
function setCase(current) {
  if (current.id !== caseId) {
    caseId = current.id;
    stage.restoreDefaults();
    monitor.forget();
    planning.forget();
    wires.forget();
    storedViews.forget();
    setAnatomy(null);
  }
  caseBar.setCase(current);
  planning.setCase(current);
  correcting.setMade(current.corrections);
}

new Link({
  connection(connected) {
    monitor.setConnected(connected);
    if (!connected) caseBar.loseConnection();
  },
  message(message) {
    if (message.type === "case") setCase(message);
    if (message.type === "anatomy") setAnatomy(message);
    if (message.type === "status") {
      monitor.setStatus(message);
      caseBar.setStatus(message);
    }
  },
  instant: (...arrival) => monitor.take(...arrival),
});
