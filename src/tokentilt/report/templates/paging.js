// Searches the texts, and shows those that pass the filters a few at a time.
// A later text waits in a <noscript> element, which the browser does not parse until it is needed.
(() => {
  const cards = [...document.querySelectorAll(".card")];
  const filters = document.querySelector(".filters");
  const search = filters.querySelector("[type=search]");
  const status = filters.querySelector("[role=status]");
  const more = document.querySelector(".more");
  const step = Number(more.dataset.step);
  let limit = step;

  function update(most = limit) {
    const kinds = [...filters.querySelectorAll(":checked[value]")].map(input => input.value);
    const words = search.value.trim().toLowerCase();
    let passing = 0;
    for (const card of cards) {
      const passes = kinds.every(kind => card.classList.contains(kind)) && card.dataset.text.includes(words);
      passing += passes;
      card.hidden = !passes || passing > most;
      const waiting = card.querySelector(":scope > noscript");
      if (waiting && !card.hidden) card.innerHTML = waiting.textContent;
    }
    const of = passing < cards.length ? `the ${passing} that pass the filters, among ${cards.length}` : passing;
    status.textContent = `Showing ${Math.min(passing, most)} of ${of} texts.`;
    more.hidden = passing <= most;
  }

  filters.addEventListener("input", () => update(limit = step));
  more.addEventListener("click", () => {
    const shown = cards.filter(card => !card.hidden).length;
    update(limit += step);
    cards.filter(card => !card.hidden)[shown].querySelector("input")?.focus();
  });
  addEventListener("beforeprint", () => update(Infinity));
  addEventListener("afterprint", () => update());
  search.closest("fieldset").hidden = false;
  update();
})();
