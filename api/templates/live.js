// Keeps the part of a page that is marked data-live current, unless someone is using it.
setInterval(async () => {
  const part = document.querySelector("[data-live]");
  const isInUse = () => part.matches(":focus-within") || part.querySelector("details[open]") || `${getSelection()}`;
  if (!part || document.hidden || isInUse()) return;
  const reply = await fetch(location.href).catch(() => null);
  const fresh = reply?.ok && new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("[data-live]");
  part.style.opacity = fresh ? "" : "0.5";
  if (fresh && !isInUse()) part.replaceWith(fresh);
}, 3000);
