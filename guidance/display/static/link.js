// The WebSocket to guidance/display/feed.py. It asks for one frame at a time, and redials for ever.

import { decode, unpack } from "./packet.js";

const REDIAL_MS = 500;
const SILENCE_MS = 3500; // a status comes every second

/**
 * @typedef {object} Listener
 * @property {(connected: boolean) => void} connection
 * @property {(message: Anatomy | Status | Case) => void} message
 * @property {(instant: Instant, bitmaps: ImageBitmap[], arrived_ms: number) => void} instant
 *   `arrived_ms` is when the server got the frame, on this page's clock, erring towards the past.
 */

export class Link {
  /** @type {WebSocket | null} */
  #socket = null;

  /** @param {Listener} listener */
  constructor(listener) {
    this.listener = listener;
    this.#dial();
  }

  /** At the next paint, so that a slow page decodes no frame in vain, and a hidden one asks for none. */
  #askForFrame() {
    requestAnimationFrame(() => {
      const ready = JSON.stringify({ type: "ready", page_ms: performance.now() });
      if (this.#socket?.readyState === WebSocket.OPEN) this.#socket.send(ready);
    });
  }

  #dial() {
    const socket = (this.#socket = new WebSocket(new URL("feed", location.href).href.replace(/^http/, "ws")));
    socket.binaryType = "arraybuffer";
    /** @type {Anatomy | null} */
    let anatomy = null;
    let arrived_ms = 0;
    let handled = Promise.resolve();

    const drop = () => {
      clearTimeout(watchdog);
      socket.onclose = socket.onmessage = this.#socket = null;
      socket.close();
      this.listener.connection(false);
      setTimeout(() => this.#dial(), REDIAL_MS);
    };
    let watchdog = setTimeout(drop, SILENCE_MS);

    /** @param {string | ArrayBuffer} data */
    const handle = async (data) => {
      if (this.#socket !== socket) return;
      if (typeof data === "string") {
        const message = JSON.parse(data);
        if (message.type === "anatomy") anatomy = message;
        if (message.type === "timing")
          arrived_ms = Math.min(message.arrived_ms, performance.now()); // clocks drift
        else this.listener.message(message);
        return;
      }
      this.#askForFrame(); // the server can encode the next while this one is decoded
      const { overlay, pictures } = unpack(data);
      const instant = { overlay, pictures, anatomy: overlay.anatomy === anatomy?.id ? anatomy : null };
      const bitmaps = await decode(instant);
      if (this.#socket === socket) this.listener.instant(instant, bitmaps, arrived_ms);
    };

    socket.onclose = drop;
    socket.onopen = () => {
      this.listener.connection(true);
      this.#askForFrame();
    };
    socket.onmessage = ({ data }) => {
      clearTimeout(watchdog);
      watchdog = setTimeout(drop, SILENCE_MS);
      // In order, so that a frame still being decoded cannot appear after the news that the patient has changed.
      handled = handled.then(() => handle(data)).catch(reportError);
    };
  }
}
