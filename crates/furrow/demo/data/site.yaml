domain: lab.example
