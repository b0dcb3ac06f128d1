// A slider's table holds its figures at every step in `data-steps`. They are only ever set as text.
for (const slider of document.querySelectorAll(".slider")) {
  const input = slider.querySelector("input");
  const show = () => {
    for (const element of slider.querySelectorAll("[data-steps]")) {
      const value = JSON.parse(element.dataset.steps)[input.value];
      if (element === input) element.setAttribute("aria-valuetext", value);
      else element.textContent = value;
    }
  };
  input.addEventListener("input", show);
  show();
  slider.hidden = false;
}
