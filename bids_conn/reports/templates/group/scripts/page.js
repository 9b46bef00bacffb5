// What the page offers by itself, since it is often sent without its folder.
document.documentElement.classList.add("has-scripts");

async function savePng(picture, name) {
  const scale = picture.dataset.inches * 300 / picture.naturalWidth;
  const canvas = document.createElement("canvas");
  [canvas.width, canvas.height] = [picture.naturalWidth * scale, picture.naturalHeight * scale];
  canvas.getContext("2d").drawImage(picture, 0, 0, canvas.width, canvas.height);
  const href = URL.createObjectURL(await new Promise((done) => canvas.toBlob(done)));
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

const [folder, file] = location.pathname.split("/").slice(-2).map(decodeURIComponent);
const home = document.querySelector("h1").dataset;
if (file !== home.file || !folder.startsWith(home.folder)) {
  for (const link of document.querySelectorAll("a.beside")) {
    const text = Object.assign(document.createElement("span"), { className: "absent" });
    text.title = "In the analysis's folder, which is not with this page";
    text.append(...link.childNodes);
    link.replaceWith(text);
  }
}

for (const figure of document.querySelectorAll("figure")) {
  const picture = figure.querySelector("img");
  const [svg, png] = figure.querySelectorAll("a[download]");
  svg.href = picture.src;
  png.href = `#${figure.id}`;
  png.addEventListener("click", (event) => {
    event.preventDefault();
    savePng(picture, png.download);
  });
}

// Paper cannot be unfolded.
addEventListener("beforeprint", () => {
  document.querySelectorAll(".unfolds").forEach((each) => (each.open = true));
});
