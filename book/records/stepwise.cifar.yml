# The ResNet and the random features, in the CIFAR variant.
resnet: cifar
models: [resnet, random_features]
variations: false
# This ResNet takes fifteen times the arithmetic of torchvision's. These settings bring the run to half an hour of one core.
resnet_seeds: 1
resnet_epochs: [0, 10, 50]
resnet_rows: 150
exact_rows: 1
