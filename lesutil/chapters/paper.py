"""The numbers that Appendix B of the paper prints. None of them is a result of ours."""

TWO_LAYER = {"M_l": 121.00055, "M_beta": 3464.97, "B": 22.91}

# Training and test accuracy, in per cent.
INFLUENCE_ACCURACY = {"pretrained": (99.3, 93.1), "random_features": (94.7, 29.8), "linear": (94.7, 27.3)}

# Statistics of the 10 x 10 matrix of class-level maxima. The paper does not say along which axis its mean runs.
CLASS_MAXIMA: dict[str, dict[str, float]] = {
    "pretrained": {
        "max": 3.05,
        "largest_row_mean": 0.73,
        "largest_column_mean": 0.73,
        "diagonal_max": 3.05,
        "diagonal_mean": 1.02,
        "off_diagonal_max": 1.65,
        "off_diagonal_mean": 0.21,
    },
    "linear": {
        "max": 314,
        "largest_row_mean": 210,
        "largest_column_mean": 210,
        "diagonal_max": 168,
        "diagonal_mean": 77,
        "off_diagonal_max": 314,
        "off_diagonal_mean": 82,
    },
}

# Training and test accuracy, in per cent, by epoch.
STEPWISE_ACCURACY = {
    "resnet": {0: (10.3, 10.6), 10: (22.0, 20.2), 50: (37.6, 24.3), 100: (99.9, 38.9)},
    "random_features": {0: (10.3, 10.6), 50: (63.1, 28.0), 250: (90.2, 30.1)},
    "linear": {0: (9.6, 7.6), 10: (53.4, 20.5), 50: (98.2, 22.7), 100: (100.0, 23.0)},
}

# Table 2, by (positive classes, negative classes): between and within signed, then between and within absolute.
TABLE_2 = {
    (("cat", "dog"), ("automobile", "truck")): (0.03, 0.05, 1.52, 1.53),
    (("deer", "horse"), ("automobile", "truck")): (0.03, 0.09, 1.90, 1.92),
    (("deer", "frog"), ("ship", "truck")): (0.02, 0.08, 2.05, 2.09),
    (("automobile", "cat"), ("airplane", "bird")): (0.06, 0.24, 4.50, 4.66),
    (("airplane", "cat"), ("automobile", "truck")): (0.08, 0.15, 3.19, 3.23),
}
