# The pretrained model, on a CIFAR ResNet-18 that is trained from scratch on every training image.
device: cuda
resnet: cifar
models: [pretrained]
body: from_scratch
variations: false
