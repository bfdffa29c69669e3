const pages = ["fair", "paper", "tuned"];
