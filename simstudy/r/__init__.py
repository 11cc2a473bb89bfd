"""R functions as steps and methods, and scripts written for SimDesign."""
