// Runs when a workbench appears, for what ipywidgets cannot be told from Python.
const bench = this.closest(".sr-workbench");

// JupyterLab takes a key in a menu, list, slider or button for a command on the cell.
bench.onkeydown = (event) => {
  const runsCell = event.shiftKey && event.key === "Enter";
  const isCommand = event.ctrlKey || event.metaKey || event.altKey || event.key === "Escape";
  if (!runsCell && !isCommand) event.stopPropagation();
};

// The second click of a double click on Start would find Pause.
bench.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest(".sr-main")) event.stopPropagation();
}, true);

// A name or a formula may be cut short.
const textOf = (option) => option?.text.replace(/\s+/g, " ") ?? "";
bench.onmouseover = ({ target }) => {
  if (target.matches("option")) target.title = textOf(target);
  else if (target.matches("select")) target.title = textOf(target.selectedOptions[0]);
  else if (target.matches("input[type=text]") && target.scrollWidth > target.clientWidth) {
    target.title = target.value;
  }
};
