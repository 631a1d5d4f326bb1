# The random features, from the CIFAR variant of ResNet-18.
resnet: cifar
models: [random_features]
variations: false
