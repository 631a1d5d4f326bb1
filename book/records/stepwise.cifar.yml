# The ResNet and the random features, in the CIFAR variant.
device: cuda
resnet: cifar
models: [resnet, random_features]
variations: false
# This ResNet takes fifteen times the arithmetic of torchvision's, so exact steps on every row would take an hour.
resnet_method: first-order
exact_rows: 20
