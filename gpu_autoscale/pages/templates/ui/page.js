// Keeps a live view up to date. It changes only what differs, so focus, scrolling and open lists stay as they are.
function update(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) return old.data === fresh.data || (old.data = fresh.data);
  if (old.nodeName === "DETAILS") fresh.open = old.open;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const wanted = [...fresh.childNodes], ids = new Set(wanted.map((node) => node.id));
  const byId = new Map([...old.children].filter((node) => node.id).map((node) => [node.id, node]));
  let at = old.firstChild;
  for (const node of wanted) {
    while (at && at.id && !ids.has(at.id)) [at] = [at.nextSibling, at.remove()];
    const match = node.id ? byId.get(node.id) : at && !at.id ? at : null;
    if (match) {
      // Whitespace may lie before the match. Moving the match itself would take its focus away.
      while (at !== match && at.nodeType === Node.TEXT_NODE) [at] = [at.nextSibling, at.remove()];
      if (at === match) at = at.nextSibling;
      else old.insertBefore(match, at);
      update(match, node);
    } else old.insertBefore(node, at);
  }
  while (at) [at] = [at.nextSibling, at.remove()];
}

async function refresh() {
  const offline = document.getElementById("offline");
  try {
    if (!document.hidden && getSelection().isCollapsed) {
      const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
      update(document.getElementById("main"), page.getElementById("main"));
      offline.hidden = true;
    }
  } catch {
    offline.hidden = false;
  }
  setTimeout(refresh, 4000);
}

if (document.querySelector("main[data-live]")) setTimeout(refresh, 4000);
