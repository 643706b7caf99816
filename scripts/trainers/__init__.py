"""What train_mlp.py and train_rbm.py share."""
