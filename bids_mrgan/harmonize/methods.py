"""The harmonizers by name, so that listing them, or using one, never imports the libraries of another."""

# The most thorough first.
METHODS = {"mrgan": "mrgan.estimator:MRGAN", "transport": "transport:Transport", "combat": "combat:ComBat"}
METHOD_LABELS = {"raw": "Raw", "combat": "ComBat", "transport": "Transport", "mrgan": "MR-GAN"}
