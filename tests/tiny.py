"""Parameters at which each notebook runs in seconds, on the digits, and still reaches every branch."""

_HEADS = {"per_class": 3, "body_epochs": 1}
TINY = {
    "influence": _HEADS | {"pretrained_epochs": 2, "random_features_epochs": 2, "linear_epochs": 2},
    "stepwise": {"per_class": 2, "resnet_per_class": 1, "resnet_epochs": [0, 1], "exact_rows": 1}
    | {"linear_epochs": [0, 1], "features_epochs": [0, 1]},
    "two_layer": {"m": 200, "hidden": 5, "epochs": 2, "seeds": 2}
    | {"every_row_sizes": [20], "training_sets": 2, "fresh_points": 500},
    "stability": {"per_class": 4, "pixels": 8, "epochs": 1, "rows": 3, "batch_size": 20}
    | {"ordinary_per_class": 2, "ordinary_runs": 12},
    "noise": {"m": 20, "epochs": 1, "budgets": [1, 2], "truth_seeds": 3},
    "scaling": {"sizes": [20, 40], "hidden": 3, "epochs": 1, "seeds": 1, "test_points": 30, "every_row_m": 20}
    | {"batch_size": 10, "likely_rows": 3, "random_rows": 2},
    "fine_grained": {"per_class": 5, "test_per_class": 5, "epochs": 1, "head_epochs": 2},
    "accuracy": _HEADS
    | {"penalties": [0.1, 0.01], "l2": 0.01, "sample_per_class": 1, "refit_per_class": 1, "sizes_per_class": [2, 3]},
    "your_model": {"m": 40, "check_rows": 2, "pixels": 32},
    "your_network": {"per_class": 2, "width": 4, "epochs": 1, "runs": 40},
    "attribution": {"per_class": 4, "small_per_class": 2, "test_per_class": 2, "width": 2, "epochs": 1},
    "certified": {},
}
