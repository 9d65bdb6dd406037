size: large
hosts: [db1]
