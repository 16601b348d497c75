// The live page: joins the feed to the parts of the screen.

import { CaseBar } from "./casebar.js";
import { find, press } from "./dom.js";
import { showKinematics } from "./kinematics.js";
import { hasDepth } from "./legend.js";
import { Link } from "./link.js";
import { Monitor } from "./monitor.js";
import { Planning } from "./planning.js";
import { Stage } from "./stage.js";
import { Toolbar } from "./toolbar.js";

const toolbar = new Toolbar();
const stage = new Stage(toolbar);
const monitor = new Monitor(stage, toolbar);
const planning = new Planning(stage, (command, values) => caseBar.order(command, values));
const [planningButton] = toolbar.group({
  icon: "cube",
  label: "3D views",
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
  showKinematics(instant?.overlay);
  // Until someone chooses, the panel is open when it takes no room from the X-ray.
  const spare = innerWidth > 1.65 * innerHeight && instant?.pictures.length === 1 && hasDepth(instant.anatomy);
  if (instant && !planningChosen && spare === find(".planning").hidden) showPlanning(spare);
};
stage.onTap = (view, point_px, place) => {
  if (!caseBar.takeTap(view, point_px) && !find(".planning").hidden) planning.pickOnPicture(place);
};

/** @param {Anatomy | null} anatomy */
function setAnatomy(anatomy) {
  stage.suit(anatomy);
  planningButton.disabled = anatomy?.source === "bone";
  planning.setAnatomy(anatomy);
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
    setAnatomy(null);
  }
  caseBar.setCase(current);
  planning.setTarget(current.target);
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
