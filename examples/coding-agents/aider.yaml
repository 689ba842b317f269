description: aider has no tools. It makes one call, and applies the edits in the text.
steps:
  - reasoning: All three at once.
    reply: |
      Writing a, b and c.

      a.txt
      ```
      <<<<<<< SEARCH
      =======
      one
      >>>>>>> REPLACE
      ```

      b.txt
      ```
      <<<<<<< SEARCH
      =======
      two
      >>>>>>> REPLACE
      ```

      c.txt
      ```
      <<<<<<< SEARCH
      =======
      three
      >>>>>>> REPLACE
      ```
