const pages = ["fair", "paper"];
