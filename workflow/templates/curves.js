// Precision and recall against the score threshold, for the image browser's class.

const PLOT = { left: 34, width: 290, bottom: 125, height: 115 };

/** Return the precision and recall of `classCounts` at each threshold, and last at the default ones. */
function computeCurves(classCounts, hasPrecision) {
  const sumCounts = (getCount) => classCounts.reduce((sum, counts) => sum + (getCount(counts) ?? 0), 0);
  const targetCount = sumCounts((counts) => counts.targets);
  return [...data.thresholds, null].map((_, level) => {
    const truePositives = sumCounts((counts) => counts.true_positives[level]);
    const predictions = sumCounts((counts) => counts.predictions[level]);
    const precision = hasPrecision && predictions ? truePositives / predictions : null;
    return { truePositives, predictions, targetCount, precision, recall: truePositives / targetCount };
  });
}

function renderCurves(filter) {
  const { label, level } = filter;
  const selectCounts = ({ classes }) => (label === ANY_CLASS ? classes : [classes[label]]);
  // Boxes if the class has ground truth, and otherwise tags.
  const evaluation = data.evaluations.find((entry) => selectCounts(entry).some((counts) => counts.targets));
  getElement("curves").hidden = !evaluation;
  if (!evaluation) return;
  const classCounts = selectCounts(evaluation);
  const curves = computeCurves(classCounts, classCounts.some((counts) => counts.has_negatives));
  const defaultPoint = curves.pop();
  const threshold = getThreshold(filter);
  // The axis ends just after the highest score.
  const emptyLevel = curves.findIndex((point, index) => !point.predictions && data.thresholds[index] > threshold);
  const maxThreshold = data.thresholds.at(emptyLevel);
  const getX = (value) => PLOT.left + (PLOT.width * value) / maxThreshold;
  for (const name of ["precision", "recall"]) {
    const points = data.thresholds
      .map((value, index) => [value, curves[index][name]])
      .filter(([value, ratio]) => ratio !== null && value <= maxThreshold)
      .map(([value, ratio]) => [getX(value), PLOT.bottom - PLOT.height * ratio]);
    getElement(`${name}-curve`).setAttribute("points", points.join(" "));
  }
  const marker = threshold === null ? "" : `M${getX(threshold)} ${PLOT.bottom}v-${PLOT.height}`;
  getElement("threshold-marker").setAttribute("d", marker);
  getElement("max-threshold").textContent = maxThreshold;

  const { precision, recall, truePositives, predictions, targetCount } = curves[level] ?? defaultPoint;
  const unit = evaluation.unit === "box" ? "Box" : "Tag";
  const formatRatio = (ratio, total) =>
    ratio === null ? "undefined" : `${(100 * ratio).toFixed(1)}% (${truePositives} of ${total})`;
  getElement("precision-text").textContent = `${unit} precision ${formatRatio(precision, predictions)}`;
  getElement("recall-text").textContent = `${unit} recall ${formatRatio(recall, targetCount)}`;
  const caveat = evaluation.unit === "tag" ? " Box positions are not evaluated." : "";
  getElement("curve-scope").textContent = `In ${evaluation.images}, at score ≥ ${formatThreshold(threshold)}.${caveat}`;
}
