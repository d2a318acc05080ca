// A mouse or fingers on an element, as drags and pinches.

const SLIP = 4; // pixels that a click may move

export function followPointers(node, { drag, pinch }) {
  const down = new Map();
  let isDragging = false;
  const spread = () => {
    const [a, b = a] = down.values();
    return { x: (a.x + b.x) / 2, y: (a.y + b.y) / 2, gap: Math.hypot(a.x - b.x, a.y - b.y) };
  };
  node.addEventListener("pointerdown", (event) => {
    if (event.isPrimary) {
      down.clear();
      isDragging = false;
    }
    if (!event.button && !event.target.closest(".control"))
      down.set(event.pointerId, { x: event.clientX, y: event.clientY });
  });
  node.addEventListener("pointermove", (event) => {
    const last = down.get(event.pointerId);
    if (!last || !event.buttons) return;
    isDragging ||= down.size > 1 || Math.hypot(event.clientX - last.x, event.clientY - last.y) > SLIP;
    if (!isDragging) return;
    node.setPointerCapture(event.pointerId); // not earlier, or boxes would get no clicks
    const before = spread();
    down.set(event.pointerId, { x: event.clientX, y: event.clientY });
    const [after, { left, top }] = [spread(), node.getBoundingClientRect()];
    drag(after.x - before.x, after.y - before.y);
    if (before.gap && after.gap) pinch(after.gap / before.gap, after.x - left, after.y - top);
  });
  for (const end of ["pointerup", "pointercancel"])
    node.addEventListener(end, (event) => down.delete(event.pointerId));
  node.addEventListener("click", (event) => isDragging && event.detail && event.stopPropagation(), true);
}
