# The four rules of weightlens 0.2.2, for those who switch from it. Like that tool, they judge only floating-point
# tensors without NaN or infinity, and compare a tensor with all others of its bucket. Its medians are streaming
# estimates and these are exact, so a tensor very near a threshold may be judged differently.
version: 1
extends: [lens:non-finite]
analyzers: {stats: {}, corruption: {}}

explains:
  non-finite: [dead-layer, exploding-variance, extreme-spike, abnormal-norm]

rules:
  dead-layer:
    summary: A kernel or embedding is nearly all zeros
    explanation: The share of exact zeros is at least `threshold`. The tensor was lost in saving, or never trained.
    false_alarms: Layers that start at zero, in a model that is not yet trained.
    advice: Compare with an earlier checkpoint or another copy.
    severity: error
    match: {bucket: [kernel, embedding]}
    params: {threshold: 0.9999}
    when: is_float && sparsity >= threshold
    size: sparsity
    message: "the share of zeros is {sparsity}, at least {threshold}"

  extreme-spike:
    summary: The largest value of a kernel or embedding is far above its 99th percentile
    explanation: "`max_abs / p99_abs` is at least `threshold`. A flipped bit or a bad update leaves such a value."
    false_alarms: Trained models have natural outliers of hundreds of times their 99th percentile.
    advice: Compare with an earlier checkpoint or another copy. lens:recommended tells damage from natural outliers.
    severity: error
    match: {bucket: [kernel, embedding]}
    params: {threshold: 100}
    when: is_float && p99_abs > 0 && max_abs / p99_abs >= threshold
    size: max_abs / p99_abs
    message: "the largest magnitude, {max_abs}, is {max_abs / p99_abs} times the 99th percentile"
    at: max_abs_index

  exploding-variance:
    summary: A tensor's variance is far above the median of its bucket
    explanation: The variance is at least `threshold` times the median tensor's, as when a layer diverges in training.
    false_alarms: Tensors that do different jobs have different scales, and this rule compares them all.
    advice: Look at the tensor's history. lens:recommended compares it only with the same role in other layers.
    severity: warning
    match: {bucket: [kernel, embedding, adapter]}
    params: {threshold: 10}
    let: {typical: bucket_median(variance)}
    when: is_float && typical > 0 && variance / typical >= threshold
    size: variance / typical
    message: "the variance is {variance / typical} times the median of its bucket"

  abnormal-norm:
    summary: A tensor's L2 norm is far from the median of its bucket
    explanation: The norm lies at least `threshold` interquartile ranges from the median tensor's, on either side.
    false_alarms: A norm grows with the number of elements, so an unusually large tensor stands out for its size alone.
    advice: Look at the tensor's history. lens:recommended compares it only with the same role in other layers.
    severity: warning
    match: {bucket: [kernel, embedding, adapter]}
    params: {threshold: 5}
    let: {typical: bucket_median(l2_norm), spread: bucket_iqr(l2_norm)}
    when: is_float && spread > 0 && abs(l2_norm - typical) / spread >= threshold
    size: abs(l2_norm - typical) / spread
    message: "the norm, {l2_norm}, is {abs(l2_norm - typical) / spread} interquartile ranges from the median, {typical}"
