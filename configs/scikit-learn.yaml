# What the arrays of a fitted scikit-learn model are for. It ends the name of a fitted attribute with an underscore.
version: 1
extends: []

buckets:
  - {format: joblib, match: "**.coefs_.*", bucket: kernel, tags: []}
  - {format: joblib, match: "**.intercepts_.*", bucket: bias, tags: []}
  # These are on the scale of the data, and an L1 penalty can make them all zero.
  - {format: joblib, match: ["**.coef_", "**.dual_coef_", "**.intercept_"], bucket: other, tags: []}
  # NaN stands for a missing value, a constant feature, a fit that failed or a sample that was never out of the bag.
  - format: joblib
    match: ["**.statistics_", "**.categories_.*", "**._fit_X", "**.scores_", "**.pvalues_", "**.cv_results_.**",
            "**.oob_*_"]
    bucket: buffer
    tags: [sentinel, missing-values]
  # The rest are statistics, samples and tables, of any size. A tree splits off missing values at infinity.
  - format: joblib
    match: ["**.*_", "**.*_.*", "**._*", "**.tree_.**", "**._predictors.**", "**.alphas", "**.Cs"]
    bucket: buffer
    tags: sentinel
