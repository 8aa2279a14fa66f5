// Runs when files are chosen. Jupyter drops a message of over 10 MiB, so they go in pieces, through
// a hidden text box that the kernel empties when it has taken a piece.
(async (input) => {
  const PIECE = 2 ** 20;
  const box = input.closest(".sr-upload").querySelector("input[type=text]");
  const files = [...input.files];
  const send = async (message) => {
    box.value = JSON.stringify(message);
    box.dispatchEvent(new Event("input", { bubbles: true }));
    while (box.value && box.isConnected) await new Promise((wake) => setTimeout(wake, 10));
  };
  const base64 = (blob) => new Promise((done) => {
    const reader = new FileReader();
    reader.onloadend = () => done(reader.result?.split(",").pop() ?? null);
    reader.readAsDataURL(blob);
  });
  input.disabled = true;
  await send({ files: files.map((file) => [file.name, file.size]) });
  if (files.every((file) => file.size <= input.dataset.most)) {
    for (const [index, file] of files.entries()) {
      for (let at = 0; at < file.size; at += PIECE) {
        await send({ file: index, piece: await base64(file.slice(at, at + PIECE)) });
      }
    }
  }
  input.value = ""; // so that the same file can be chosen again
  input.disabled = false;
})(this);
