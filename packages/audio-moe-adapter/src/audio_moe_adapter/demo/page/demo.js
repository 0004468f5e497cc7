import { byId, html, post, svg, takeFiles, working } from "/shared/page.js";

const player = byId("player");
let clip, recorder, seconds;

const percent = (share) => html("span", { class: "number" }, `${(100 * share).toFixed(0)}%`);
const strip = (attributes, ...shapes) => svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", ...attributes }, ...shapes);

function playFrom(event) {
  const { left, width } = event.currentTarget.getBoundingClientRect();
  player.currentTime = (seconds * (event.clientX - left)) / width;
  player.play();
}

function lane(name, values, shape, share, kind = "") {
  const cells = values.map((value, index) => svg("rect", { x: index / values.length, width: 1 / values.length, ...shape(value) }));
  return [html("span", {}, name), strip({ class: kind, click: playFrom }, ...cells, svg("line", { class: "head", y2: 1, x1: -1, x2: -1 })), share];
}

function show(reply) {
  seconds = reply.seconds;
  byId("answer").textContent = reply.answer || "(no answer)";
  byId("probabilities").replaceChildren(
    ...(reply.probabilities ?? []).flatMap(([choice, share]) => [
      html("span", {}, choice), strip({}, svg("rect", { width: share, height: 1 })), percent(share),
    ]),
  );
  byId("result").hidden = false;
  byId("routing").hidden = !reply.expert_weights;
  if (!reply.expert_weights) return;

  const loudest = Math.max(...reply.peaks, 0.01);
  const heaviest = Math.max(...reply.expert_weights.map((weights) => Math.max(...weights)));
  const times = [0, 0.5, 1].map((share) => html("span", {}, `${+(seconds * share).toFixed(1)} s`));
  byId("lanes").replaceChildren(
    ...lane("Sound", reply.peaks, (peak) => ({ y: 0.5 - peak / loudest / 2, height: peak / loudest }), html("span"), "wave"),
    ...reply.expert_weights.flatMap((weights, index) => {
      const share = percent(weights.reduce((sum, weight) => sum + weight) / weights.length);
      return lane(`Expert ${index + 1}`, weights, (weight) => ({ height: 1, opacity: weight / heaviest }), share);
    }),
    html("span"), html("div", { class: "times" }, ...times),
  );
}

function ask() {
  const query = new URLSearchParams({ question: byId("question").value, choices: byId("choices").value });
  working("Listening…", async () => {
    byId("result").hidden = byId("routing").hidden = true;
    show(await post(`/api/ask?${query}`, clip));
  });
}

function take(file) {
  clip = file;
  URL.revokeObjectURL(player.src);
  Object.assign(player, { src: URL.createObjectURL(file), hidden: false });
  byId("name").textContent = file.name;
  byId("ask").disabled = false;
  ask();
}

async function record() {
  // A browser's voice filters would remove the very sounds that are asked about.
  const unfiltered = { noiseSuppression: false, echoCancellation: false, autoGainControl: false };
  const stream = await navigator.mediaDevices.getUserMedia({ audio: unfiltered }).catch(() => {
    throw new Error("There is no microphone, or this page may not use it. Choose a file instead.");
  });
  recorder = new MediaRecorder(stream);
  recorder.ondataavailable = ({ data }) => {
    stream.getTracks().forEach((track) => track.stop());
    markRecording(false);
    take(new File([data], "Your recording", { type: data.type }));
  };
  recorder.start();
  markRecording(true);
}

function markRecording(isOn) {
  byId("record").textContent = isOn ? "■ Stop" : "● Record";
  byId("record").setAttribute("aria-pressed", isOn);
}

byId("record").addEventListener("click", () =>
  working("", async () => (recorder?.state === "recording" ? recorder.stop() : record())),
);
byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  ask();
});
player.addEventListener("timeupdate", () => {
  for (const head of document.querySelectorAll(".head")) {
    for (const end of ["x1", "x2"]) head.setAttribute(end, player.currentTime / seconds);
  }
});
takeFiles(byId("choose"), byId("file"), take);
