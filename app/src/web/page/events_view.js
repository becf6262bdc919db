// The list of events, with one card for each group. Nothing moves unless the user asks for it.

import { buildUrl, sendRequest } from "./api.js";
import { createBox, createButton, createElement, createToggle, setChildren, setText } from "./dom.js";
import { deleteGroups } from "./event_actions.js";
import { buildFilterQuery, createFilters, selectFilters } from "./event_filters.js";
import { formatDetails, formatShortTime, formatTitle } from "./format.js";
import { reportFailure } from "./messages.js";
import { buildRoute } from "./router.js";
import { watchStatus } from "./status.js";

const PAGE_SIZE = 30;
/** For pages that are loaded to restore the scroll position. */
const RESTORE_PAGE_SIZE = 200;
const REFRESH_INTERVAL_MS = 3000;

/** @typedef {{ group: EventGroup, element: HTMLElement, checkbox: HTMLInputElement, link: HTMLAnchorElement }} Card */

/** @param {ViewContext} context */
export async function showEventsView({ root, parameters, signal, status }) {
  const query = buildFilterQuery(parameters);
  /** @type {(limit: number, after?: EventGroup) => Promise<EventGroup[]>} */
  const fetchPage = (limit, after) =>
    sendRequest(buildUrl("/api/groups", { ...query, limit, before: after?.id, before_start: after?.start }));
  /** @type {[StoredNames, EventGroup[]]} */
  const [names, firstPage] = await Promise.all([
    /** @type {Promise<StoredNames>} */ (sendRequest("/api/names")),
    fetchPage(PAGE_SIZE),
  ]);
  if (signal.aborted) return;

  /** Newest first. @type {Card[]} */
  let cards = [];
  const list = createElement("ul", { id: "events", onchange: showSelection });
  const placeholder = createElement("p", { className: "placeholder" }, "No events.");
  const olderButton = createButton("older", "Show older events", () => loadOlder(PAGE_SIZE));
  const newerButton = createButton("newer", "↑ New events", () =>
    reportFailure("Cannot list the events", async () => {
      showFirstPage(await fetchPage(PAGE_SIZE));
      scrollTo(0, 0);
    }),
  );
  const deleteButton = createButton("delete", "", async () => {
    const deleted = await deleteGroups(
      cards.filter((card) => card.checkbox.checked).map((card) => card.group),
    );
    for (const card of cards) if (deleted.includes(card.group)) card.element.remove();
    cards = cards.filter((card) => card.element.parentNode);
    showSelection();
  });
  const selectAll = (/** @type {boolean} */ isSelected) => {
    for (const card of cards) card.checkbox.checked = isSelected;
    showSelection();
  };
  const selectButton = createToggle("select", "Select", false, (isSelecting) => {
    root.classList.toggle("selecting", isSelecting);
    selectAll(false);
  });
  const selectionBar = createBox(
    "selection row",
    createButton("select-all", "Select all shown", () => selectAll(true)),
    deleteButton,
    createButton("done", "Done", () => selectButton.click()),
  );
  deleteButton.className = "danger";

  function showSelection() {
    const count = cards.filter((card) => card.checkbox.checked).length;
    setText(deleteButton, `Delete ${count}`);
    deleteButton.disabled = !count;
    placeholder.hidden = cards.length > 0 || !olderButton.hidden;
  }

  /** @type {(card: Card, group: EventGroup) => void} */
  function renderCard(card, group) {
    card.group = group;
    // The best frame can change until the event ends.
    const src = `/api/events/${group.cover_id}/thumbnail.jpg?${group.end ? "" : "active"}`;
    card.checkbox.ariaLabel = `Select ${formatTitle(group)}, ${formatShortTime(group.start)}`;
    const image = group.cover_id === null ? null : createElement("img", { loading: "lazy", alt: "", src });
    // Retention may remove the snapshot before it is scrolled into view.
    image?.addEventListener("error", () => image.remove());
    setChildren(
      card.link,
      createBox("thumbnail", image),
      group.keep && createElement("span", { className: "kept" }, "Kept"),
      createElement("b", {}, formatTitle(group)),
      createElement("small", {}, formatShortTime(group.start)),
      createElement("small", {}, formatDetails(group, names.cameras.length > 1)),
    );
  }

  /** @type {(groups: EventGroup[], limit: number) => void} */
  function appendPage(groups, limit) {
    for (const group of groups) {
      const checkbox = createElement("input", { type: "checkbox" });
      const link = createElement("a", {
        href: buildRoute("event", { id: group.id, ...selectFilters(parameters) }),
      });
      const card = {
        group,
        checkbox,
        link,
        element: createElement("li", {}, link, createElement("label", {}, checkbox)),
      };
      renderCard(card, group);
      cards.push(card);
      list.append(card.element);
    }
    olderButton.hidden = groups.length < limit;
    showSelection();
  }

  /** @param {EventGroup[]} groups */
  function showFirstPage(groups) {
    cards = [];
    list.replaceChildren();
    newerButton.hidden = true;
    appendPage(groups, PAGE_SIZE);
  }

  /** @param {number} limit */
  function loadOlder(limit) {
    return reportFailure("Cannot list older events", async () => {
      const last = cards.at(-1);
      const groups = await fetchPage(limit, last?.group);
      if (last === cards.at(-1)) appendPage(groups, limit);
    });
  }

  /** Updates the cards in place, and only announces new ones. */
  async function refresh() {
    const groups = await fetchPage(PAGE_SIZE);
    if (!cards.length) return showFirstPage(groups);
    const oldestStart = olderButton.hidden ? -Infinity : Date.parse(cards[cards.length - 1].group.start);
    for (const group of groups) {
      const eventIds = new Set(group.event_ids);
      const card = cards.find((card) => card.group.event_ids.some((id) => eventIds.has(id)));
      if (!card && Date.parse(group.start) > oldestStart) newerButton.hidden = false;
      if (card && JSON.stringify(card.group) !== JSON.stringify(group)) renderCard(card, group);
    }
  }

  const filters = createBox(
    "filters",
    ...createFilters(parameters, names),
    status.user === "pisight" && selectButton,
  );
  root.append(filters, newerButton, list, placeholder, olderButton, selectionBar);
  showFirstPage(firstPage);

  // The position is saved as the start of a card, since new events shift the pixels.
  const { anchorStart, anchorTop } = history.state ?? {};
  const findAnchor = () => cards.find((card) => Date.parse(card.group.start) <= anchorStart);
  while (
    anchorStart &&
    !findAnchor() &&
    !olderButton.hidden &&
    !signal.aborted &&
    (await loadOlder(RESTORE_PAGE_SIZE))
  );
  if (signal.aborted) return;
  scrollBy(0, (findAnchor()?.element.getBoundingClientRect().top ?? anchorTop) - anchorTop || 0);
  onScrollEnd(signal, () => {
    const card = scrollY > 0 && cards.find((card) => card.element.getBoundingClientRect().bottom > 0);
    history.replaceState(
      card
        ? { anchorStart: Date.parse(card.group.start), anchorTop: card.element.getBoundingClientRect().top }
        : null,
      "",
    );
  });

  let refreshTime = performance.now();
  watchStatus((status) => {
    if (!status || performance.now() - refreshTime < REFRESH_INTERVAL_MS) return;
    refreshTime = Infinity;
    reportFailure("Cannot update the events", refresh).then(() => {
      refreshTime = performance.now();
    });
  }, signal);
}

/** Calls `listener` when scrolling pauses, and before a click navigates. @type {(signal: AbortSignal, listener: () => void) => void} */
function onScrollEnd(signal, listener) {
  let timer = 0;
  addEventListener(
    "scroll",
    () => {
      clearTimeout(timer);
      timer = setTimeout(() => signal.aborted || listener(), 150);
    },
    { signal },
  );
  addEventListener("click", listener, { signal, capture: true });
}
