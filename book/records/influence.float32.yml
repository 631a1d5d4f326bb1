# The linear model, with its Hessian solved in float32. The random features show what that does to another model.
precision: float32
resnet: cifar
models: [random_features, linear]
variations: false
