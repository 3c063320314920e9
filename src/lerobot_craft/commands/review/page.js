// The review page. Text from the dataset is only ever set as textContent.
const $ = selector => document.querySelector(selector);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
let rows = [], place = 0, episode = null, frame = 0, player = null, saving = Promise.resolve();

async function request(path, options) {
  const response = await fetch(path, options);
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function report(text, failed = false) {
  Object.assign($("#status"), { textContent: text, className: failed ? "failed" : "" });
}

async function open(number) {
  place = clamp(number, 0, rows.length - 1);
  const row = rows[place];
  episode = null;
  pause();
  $("nav [aria-current=true]")?.removeAttribute("aria-current");
  row.button.setAttribute("aria-current", "true");
  row.button.scrollIntoView({ block: "nearest" });
  try {
    await saving;
    const loaded = await (await request(`episodes/${row.episode}`)).json();
    if (row !== rows[place]) return;
    episode = loaded;
    episode.transitions = episode.skills.slice(1).map((_, i) => episode.transitions[i] ?? null);
    $("h1").textContent = `${episode.name.replace(/^e/, "E")}: ${episode.instruction}`;
    $("#note").textContent = episode.doubtful ? `Check this one: ${episode.note}.` : "";
    report("");
    drawGrippers();
    drawSkills();
    document.querySelectorAll("video").forEach(video => URL.revokeObjectURL(video.src));
    const videos = episode.cameras.map(title => make("video", { title, muted: true, onloadeddata: () => episode && seek(frame) }));
    $("#videos").replaceChildren(...videos);
    seek(episode.transitions[0] ?? 0);
    await Promise.all(videos.map(async (video, camera) => {
      video.src = URL.createObjectURL(await (await request(`episodes/${row.episode}/video/${camera}`)).blob());
    }));
  } catch (error) {
    report(error.message, true);
  }
}

const share = frames => `${100 * frames / episode.length}%`;

function seek(to) {
  frame = clamp(to, 0, episode.length - 1);
  document.querySelectorAll("video").forEach(video => video.currentTime = (frame + 0.5) / episode.video_fps);
  $("#cursor").style.left = share(frame);
  $("#frame").textContent = `Frame ${frame} of ${episode.length}`;
}

function pause() {
  clearInterval(player);
  player = null;
}

function drawGrippers() {
  const svg = $("#timeline svg");
  svg.setAttribute("viewBox", `0 -0.3 ${episode.length} 1.4`);
  svg.replaceChildren(...episode.grippers.map(trace => {
    const low = trace.reduce((a, b) => Math.min(a, b)), high = trace.reduce((a, b) => Math.max(a, b));
    const line = document.createElementNS(svg.namespaceURI, "polyline");
    line.setAttribute("points", trace.map((value, i) => `${i},${1 - (value - low) / (high - low || 1)}`).join(" "));
    return line;
  }));
}

function drawSkills() {
  const edges = [0, ...episode.transitions, episode.length], marks = [];
  episode.skills.forEach((skill, i) => {
    if (edges[i] === null || edges[i + 1] === null) return;
    marks.push(make("div", { className: "skill", textContent: skill.join(" ") }));
    Object.assign(marks.at(-1).style, { left: share(edges[i]), width: share(edges[i + 1] - edges[i]) });
  });
  episode.transitions.forEach((at, i) => {
    if (at === null) return;
    marks.push(make("span", { className: "boundary", title: `Boundary ${i + 1}: frame ${at}`, number: i }));
    marks.at(-1).style.left = share(at);
  });
  $("#marks").replaceChildren(...marks);
  const unset = episode.transitions.indexOf(null);
  if (unset >= 0) report(`Go to where “${episode.skills[unset + 1].join(" ")}” starts, and press ${unset + 1}.`);
  if (!episode.skills.length) report("This instruction has no skills. Give them in a --skills file, or press X.");
}

// Moves a boundary as far as its neighbours allow.
function put(number, at) {
  const set = episode.transitions;
  const low = Math.max(number + 1, ...set.slice(0, number).map(edge => edge + 1));
  const high = Math.min(episode.length - set.length + number, ...set.slice(number + 1).map(edge => (edge ?? Infinity) - 1));
  set[number] = clamp(at, low, high);
  drawSkills();
  seek(set[number]);
}

// Saves go one after another, so the last change is the one that stays.
function save(transitions) {
  if (transitions?.includes(null)) return Promise.resolve(false);
  const row = rows[place], body = JSON.stringify(transitions);
  report("Saving…");
  return saving = saving.then(() => request(`episodes/${row.episode}`, { method: "PUT", body })).then(() => {
    row.button.classList.remove("doubtful");
    if (row === rows[place]) $("#note").textContent = "";
    report("Saved");
    return true;
  }, error => {
    report(`Not saved: ${error.message}`, true);
    return false;
  });
}

$("#timeline").onpointerdown = down => {
  if (!episode) return;
  const timeline = down.currentTarget, number = down.target.number, box = timeline.getBoundingClientRect();
  const frameAt = event => Math.round((event.clientX - box.left) / box.width * episode.length);
  const before = episode.transitions[number];
  timeline.setPointerCapture(down.pointerId);
  timeline.onpointermove = event => number === undefined ? seek(frameAt(event)) : put(number, frameAt(event));
  timeline.onlostpointercapture = () => {
    timeline.onpointermove = null;
    if (episode && episode.transitions[number] !== before) save(episode.transitions);
  };
  seek(before ?? frameAt(down));
};

document.onkeydown = event => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const step = event.shiftKey ? 10 : 1, next = saved => saved && open(place + 1);
  const actions = { ArrowDown: () => open(place + 1), ArrowUp: () => open(place - 1) };
  if (episode) {
    Object.assign(actions, {
      ArrowLeft: () => seek(frame - step),
      ArrowRight: () => seek(frame + step),
      " ": () => player ? pause() : player = setInterval(() => seek((frame + 1) % episode.length), 1000 / episode.fps),
      Enter: () => save(episode.skills.length ? episode.transitions : null).then(next),
      x: () => save(null).then(next),
      X: () => save(null).then(next),
    });
    episode.transitions.forEach((_, i) => actions[i + 1] = () => { put(i, frame); save(episode.transitions); });
  }
  if (actions[event.key]) {
    event.preventDefault();
    actions[event.key]();
  }
};

request("episodes").then(response => response.json()).then(listing => {
  rows = listing;
  rows.forEach((row, number) => {
    row.button = make("button", { textContent: `Episode ${row.episode}`, className: row.doubtful ? "doubtful" : "", onclick: () => open(number) });
    $("nav").append(row.button);
  });
  open(0);
}, error => report(error.message, true));
