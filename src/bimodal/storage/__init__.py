"""The model file, the checkpoint file, and the atomic write that labels use too."""
