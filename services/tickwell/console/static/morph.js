// Makes part of the page equal to a newer copy by changing only what differs. A node that survives
// keeps its focus, selection and scroll position. Nodes are paired by id, or else by position.

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (!fresh.data.startsWith(old.data)) old.data = fresh.data;
    else if (fresh.length > old.length) old.appendData(fresh.data.slice(old.length));
    return;
  }
  // data-keep marks what is the user's, and data-later what this copy has left out.
  if (old.hasAttribute("data-keep") || fresh.hasAttribute("data-later") || old.isEqualNode(fresh)) return;
  const following = old.hasAttribute("data-follow") && old.scrollHeight - old.scrollTop - old.clientHeight < 8;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name); // The user opens details.
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
  if (following) old.scrollTop = old.scrollHeight;
}

function morphChildren(old, fresh) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  const named = new Map();
  for (const child of [...old.children].filter((child) => child.id)) {
    if (wanted.has(child.id)) named.set(child.id, child);
    else child.remove();
  }
  let cursor = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const twin = child.id ? named.get(child.id) : cursor?.nodeName === child.nodeName && !cursor.id && cursor;
    if (!twin) {
      old.insertBefore(child, cursor);
      continue;
    }
    // Moving a node would take its focus away, so what stands before it goes instead.
    while (cursor !== twin) {
      named.delete(cursor.id);
      cursor = discard(cursor);
    }
    cursor = twin.nextSibling;
    morph(twin, child);
  }
  while (cursor) cursor = discard(cursor);
}

function discard(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}
