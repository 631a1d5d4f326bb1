"""Each kind of learning algorithm, behind one interface: a change to the data and a seed give outputs."""
