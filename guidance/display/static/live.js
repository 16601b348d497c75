// The live page: joins the feed to the parts of the screen.

import { CaseBar } from "./casebar.js";
import { find, press } from "./dom.js";
import { Link } from "./link.js";
import { Monitor } from "./monitor.js";
import { Planning } from "./planning.js";
import { Stage } from "./stage.js";
import { Toolbar } from "./toolbar.js";

const toolbar = new Toolbar();
const stage = new Stage(toolbar);
const monitor = new Monitor(stage, toolbar);
const planning = new Planning(stage, (request) => link.send(request));
const [planningButton] = toolbar.group({
  icon: "cube",
  label: "3D views",
  key: "v",
  toggle: (on) => ((planningChosen = true), showPlanning(on)),
});
const caseBar = new CaseBar(toolbar, (request) => link.send(request));

let planningChosen = false;
/** @type {Case | null} */
let current = null;

/** @param {boolean} on */
function showPlanning(on) {
  find(".planning").hidden = !on;
  press(planningButton, on);
}

monitor.onShow = (instant) => {
  planning.show(instant);
  // Until someone chooses, the panel is open when it takes no room from the X-ray.
  const spare = innerWidth > 1.65 * innerHeight && instant?.pictures.length === 1 && instant.anatomy?.source === "ct";
  if (instant && !planningChosen && spare === find(".planning").hidden) showPlanning(spare);
};
stage.onTap = (view, point_px, place) => {
  if (!caseBar.takeTap(view, point_px) && !find(".planning").hidden) planning.pick(place);
};

/** @param {Anatomy | null} anatomy */
function setAnatomy(anatomy) {
  stage.suit(anatomy);
  planningButton.disabled = anatomy?.source === "bone";
  planning.setAnatomy(anatomy);
  planning.setTarget(anatomy && (current?.target ?? null));
  caseBar.setAnatomy(anatomy);
}

// Nobody touches a display while they are scrubbed in, and it must not go to sleep.
const stayAwake = () => navigator.wakeLock?.request().catch(() => {});
document.addEventListener("visibilitychange", stayAwake);
stayAwake();

const link = new Link({
  connection(connected) {
    monitor.setConnected(connected);
    // The server that answers now may have another patient.
    if (connected) {
      current = null;
      setAnatomy(null);
    }
  },
  message(message) {
    if (message.type === "anatomy") setAnatomy(message);
    if (message.type === "status") {
      monitor.setStatus(message);
      caseBar.setStatus(message);
    }
    if (message.type === "case") {
      if (message.patient !== current?.patient) monitor.forget();
      current = message;
      caseBar.setCase(message);
      planning.setTarget(message.target);
    }
  },
  instant: (...arrival) => monitor.take(...arrival),
});
