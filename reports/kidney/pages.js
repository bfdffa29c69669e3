const pages = ["fair", "fair-survival"];
