// Commands to the room. Each names the case that it was made for, so that it cannot act on the next.

import { tell } from "./prompts.js";

/** @typedef {{ok: boolean, error?: string, needs?: string}} Reply */

/**
 * @param {string} caseId
 * @param {string} command
 * @returns {Promise<boolean>} whether it was obeyed; if not, this display has been told why
 */
export async function order(caseId, command, values = {}) {
  const reply = await post("command", JSON.stringify({ command, case: caseId, ...values }), "application/json");
  if (!reply.ok) tell("problem", `Not done: ${reply.error}`);
  return reply.ok;
}

/**
 * @param {string} caseId
 * @param {File} file
 * @param {Record<string, string>} options
 */
export function upload(caseId, file, options) {
  const query = new URLSearchParams({ case: caseId, name: file.name, ...options });
  return post(`patient?${query}`, file, "application/octet-stream");
}

/** @type {(path: string, body: BodyInit, type: string) => Promise<Reply>} */
async function post(path, body, type) {
  try {
    return await (await fetch(path, { method: "POST", body, headers: { "Content-Type": type } })).json();
  } catch {
    return { ok: false, error: "the server does not answer" };
  }
}
