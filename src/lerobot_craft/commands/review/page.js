// The review page. Text from the dataset is only ever set as textContent.
const $ = selector => document.querySelector(selector);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

const FRAMES_WITH_SHIFT = 10;

let rows = []; // One for each episode, in the order of the list.
let rowNumber = 0;
let episode = null; // The one that is shown, or null while it loads.
let frame = 0;
let playTimer = null;
let lastSave = Promise.resolve();

async function request(path, options) {
  const response = await fetch(path, options);
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function report(text, failed = false) {
  Object.assign($("#status"), { textContent: text, className: failed ? "failed" : "" });
}

async function openRow(number) {
  rowNumber = clamp(number, 0, rows.length - 1);
  const row = rows[rowNumber];
  episode = null;
  pause();
  $("nav [aria-current=true]")?.removeAttribute("aria-current");
  row.button.setAttribute("aria-current", "true");
  row.button.scrollIntoView({ block: "nearest" });
  try {
    await lastSave;
    const response = await request(`episodes/${row.episode}`);
    const loaded = await response.json();
    if (row !== rows[rowNumber]) return; // Another episode was opened in the meantime.
    episode = loaded;
    // Every skill but the first has a boundary, which is null until it is set.
    episode.transitions = episode.skills.slice(1).map((_, i) => episode.transitions[i] ?? null);
    $("h1").textContent = `${episode.name.replace(/^e/, "E")}: ${episode.instruction}`;
    $("#note").textContent = episode.doubtful ? `Check this one: ${episode.note}.` : "";
    report("");
    drawGrippers();
    drawSkills();
    await showVideos(row);
  } catch (error) {
    report(error.message, true);
  }
}

async function showVideos(row) {
  document.querySelectorAll("video").forEach(video => URL.revokeObjectURL(video.src));
  const onloadeddata = () => episode && seek(frame);
  const videos = episode.cameras.map(title => make("video", { title, muted: true, onloadeddata }));
  $("#videos").replaceChildren(...videos);
  seek(episode.transitions[0] ?? 0);
  await Promise.all(videos.map(async (video, camera) => {
    const response = await request(`episodes/${row.episode}/video/${camera}`);
    video.src = URL.createObjectURL(await response.blob());
  }));
}

const percentOfEpisode = frames => `${100 * frames / episode.length}%`;

function seek(to) {
  frame = clamp(to, 0, episode.length - 1);
  const middleOfFrame = (frame + 0.5) / episode.video_fps;
  document.querySelectorAll("video").forEach(video => video.currentTime = middleOfFrame);
  $("#cursor").style.left = percentOfEpisode(frame);
  $("#frame").textContent = `Frame ${frame} of ${episode.length}`;
}

function play() {
  playTimer = setInterval(() => seek((frame + 1) % episode.length), 1000 / episode.fps);
}

function pause() {
  clearInterval(playTimer);
  playTimer = null;
}

function drawGrippers() {
  const svg = $("#timeline svg");
  svg.setAttribute("viewBox", `0 -0.3 ${episode.length} 1.4`); // Traces go from 0 to 1, under the skills' names.
  svg.replaceChildren(...episode.grippers.map(trace => {
    const low = trace.reduce((a, b) => Math.min(a, b));
    const high = trace.reduce((a, b) => Math.max(a, b));
    const range = high - low || 1;
    const line = document.createElementNS(svg.namespaceURI, "polyline");
    line.setAttribute("points", trace.map((value, i) => `${i},${1 - (value - low) / range}`).join(" "));
    return line;
  }));
}

function drawSkills() {
  const edges = [0, ...episode.transitions, episode.length];
  const marks = [];
  episode.skills.forEach((skill, i) => {
    if (edges[i] === null || edges[i + 1] === null) return;
    const band = make("div", { className: "skill", textContent: skill.join(" ") });
    band.style.left = percentOfEpisode(edges[i]);
    band.style.width = percentOfEpisode(edges[i + 1] - edges[i]);
    marks.push(band);
  });
  episode.transitions.forEach((at, i) => {
    if (at === null) return;
    const handle = make("span", { className: "boundary", title: `Boundary ${i + 1}: frame ${at}`, number: i });
    handle.style.left = percentOfEpisode(at);
    marks.push(handle);
  });
  $("#marks").replaceChildren(...marks);
  const unset = episode.transitions.indexOf(null);
  if (unset >= 0) report(`Go to where “${episode.skills[unset + 1].join(" ")}” starts, and press ${unset + 1}.`);
  if (!episode.skills.length) report("This instruction has no skills. Give them in a --skills file, or press X.");
}

// A boundary moves only as far as its neighbours allow, and leaves every skill at least one frame.
function moveBoundary(number, to) {
  const boundaries = episode.transitions;
  const earlier = boundaries.slice(0, number).filter(at => at !== null);
  const later = boundaries.slice(number + 1).filter(at => at !== null);
  const skillsAfter = boundaries.length - number;
  const low = Math.max(number + 1, ...earlier.map(at => at + 1));
  const high = Math.min(episode.length - skillsAfter, ...later.map(at => at - 1));
  boundaries[number] = clamp(to, low, high);
  drawSkills();
  seek(boundaries[number]);
}

// Resolves to whether it was saved. Saves go one after another, so the last change is the one that stays.
function save(transitions) {
  if (transitions?.includes(null)) return Promise.resolve(false);
  const row = rows[rowNumber];
  const body = JSON.stringify(transitions);
  report("Saving…");
  lastSave = lastSave.then(async () => {
    try {
      await request(`episodes/${row.episode}`, { method: "PUT", body });
    } catch (error) {
      report(`Not saved: ${error.message}`, true);
      return false;
    }
    row.button.classList.remove("doubtful");
    if (row === rows[rowNumber]) $("#note").textContent = "";
    report("Saved");
    return true;
  });
  return lastSave;
}

async function saveAndGoOn(transitions) {
  if (await save(transitions)) openRow(rowNumber + 1);
}

// Dragging a boundary moves it. Dragging anywhere else moves through the frames.
$("#timeline").onpointerdown = down => {
  if (!episode) return;
  const timeline = down.currentTarget;
  const number = down.target.number;
  const box = timeline.getBoundingClientRect();
  const frameAt = event => Math.round((event.clientX - box.left) / box.width * episode.length);
  const before = episode.transitions[number];
  timeline.setPointerCapture(down.pointerId);
  timeline.onpointermove = event => number === undefined ? seek(frameAt(event)) : moveBoundary(number, frameAt(event));
  timeline.onlostpointercapture = () => {
    timeline.onpointermove = null;
    if (episode && episode.transitions[number] !== before) save(episode.transitions);
  };
  seek(before ?? frameAt(down));
};

document.onkeydown = event => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const step = event.shiftKey ? FRAMES_WITH_SHIFT : 1;
  const actions = { ArrowDown: () => openRow(rowNumber + 1), ArrowUp: () => openRow(rowNumber - 1) };
  if (episode) {
    Object.assign(actions, {
      ArrowLeft: () => seek(frame - step),
      ArrowRight: () => seek(frame + step),
      " ": playTimer ? pause : play,
      Enter: () => saveAndGoOn(episode.skills.length ? episode.transitions : null),
      x: () => saveAndGoOn(null),
      X: () => saveAndGoOn(null),
    });
    for (const number of episode.transitions.keys()) {
      actions[number + 1] = () => {
        moveBoundary(number, frame);
        save(episode.transitions);
      };
    }
  }
  if (actions[event.key]) {
    event.preventDefault();
    actions[event.key]();
  }
};

function showList(listing) {
  rows = listing;
  rows.forEach((row, number) => {
    row.button = make("button", {
      textContent: `Episode ${row.episode}`,
      className: row.doubtful ? "doubtful" : "",
      onclick: () => openRow(number),
    });
    $("nav").append(row.button);
  });
  openRow(0);
}

request("episodes").then(response => response.json()).then(showList, error => report(error.message, true));
