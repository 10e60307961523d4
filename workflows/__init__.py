"""The application: Nipype graphs and the commands that start them."""
