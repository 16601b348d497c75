// Reads what guidance/display/packet.py writes.

/**
 * @param {ArrayBuffer} packet
 * @returns {{overlay: Overlay, pictures: Picture[]}}
 */
export function unpack(packet) {
  let at = 4 + new DataView(packet).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(new Uint8Array(packet, 4, at - 4)));
  const pictures = [];
  for (const { bytes, ...image } of header.images) {
    pictures.push({ ...image, jpeg: new Blob([new Uint8Array(packet, at, bytes)], { type: "image/jpeg" }) });
    at += bytes;
  }
  return { overlay: header.overlay, pictures };
}

/** @param {Instant} instant */
export function decode({ pictures }) {
  return Promise.all(pictures.map(({ jpeg }) => createImageBitmap(jpeg)));
}
