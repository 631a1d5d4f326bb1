# Table 2, with the CIFAR variant of ResNet-18.
device: cuda
resnet: cifar
