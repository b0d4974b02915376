// The links from a finding to its evidence: the frames and the rows that have what it names.

const MOST_FUNCTIONS = 3;
const ROW_SECTIONS = ["spans", "requests", "waits", "processes", "memory", "statistics"];

const rowsWith = (section, text) =>
  [...(byId(section)?.querySelectorAll("pre > span, .chain li") ?? [])].filter((row) => row.textContent.includes(text));

function scrollToView() {
  const row = view.row && rowsWith(view.at, view.row)[0];
  (row || byId(view.at))?.scrollIntoView({ block: row ? "center" : "start" });
}

// The link keeps the rest of the view.
function lead(link, changes) {
  painters.push(() => (link.href = urlOf(changes)));
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
    scrollToView();
  };
}

function linkFinding(finding) {
  const text = finding.querySelector("p").textContent;
  const links = make("p", finding, "See: ", "links");
  const isNamed = (name) => /\/\d+$/.test(name) && text.includes(name);
  const functions = names
    .filter(isNamed)
    .sort((a, b) => text.indexOf(a) - text.indexOf(b))
    .slice(0, MOST_FUNCTIONS);
  for (const name of byId("flame") ? functions : []) {
    const has = (graph) => data[graph].nodes.some(([, place]) => names[place] === name);
    const isAboutWaiting = /\bwait/.test(text) && has("waiting");
    const graph = has("work") && !isAboutWaiting ? "work" : "waiting";
    lead(make("a", links, name), {
      at: "stacks",
      row: "",
      graph,
      search: name,
      zoom: "",
      from: USUAL.from,
      to: USUAL.to,
    });
  }
  const wanted = [finding.dataset.subject, ...functions, ...(text.match(/<\d+\.\d+\.\d+>/g) ?? [])].filter(Boolean);
  for (const at of ROW_SECTIONS) {
    const row = wanted.find((one) => rowsWith(at, one).length > 0);
    if (row) lead(make("a", links, byId(at).querySelector("h2").textContent), { at, row });
  }
  links.hidden = links.children.length === 0;
}

function startLinks() {
  for (const link of document.querySelectorAll("nav a")) lead(link, { at: link.hash.slice(1), row: "" });
  document.querySelectorAll(".findings > li").forEach(linkFinding);
  for (const button of document.querySelectorAll(".copy")) {
    // A page that is served without TLS has no clipboard, so the command is selected too.
    button.onclick = () => {
      getSelection().selectAllChildren(button.previousElementSibling);
      navigator.clipboard?.writeText(button.previousElementSibling.textContent).then(
        () => (button.textContent = "Copied"),
        () => {},
      );
    };
  }
  painters.push(() => {
    document.querySelectorAll(".wanted").forEach((row) => row.classList.remove("wanted"));
    if (view.row) rowsWith(view.at, view.row).forEach((row) => row.classList.add("wanted"));
  });
}
